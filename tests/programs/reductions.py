"""reductions.py STEPS"""

import sys
from array import array

from mpi4py import MPI

for _ in range(int(sys.argv[1])):
    MPI.COMM_WORLD.Allreduce(array("d", [1.0]), array("d", [0.0]))
