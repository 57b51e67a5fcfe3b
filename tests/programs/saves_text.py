"""Rank 0 saves an array as text for about 2 s, while the others wait."""

import time

import numpy
from mpi4py import MPI

table = numpy.random.default_rng(0).random((500, 10))
for _ in range(50):
    end = time.monotonic() + 0.04
    while MPI.COMM_WORLD.rank == 0 and time.monotonic() < end:
        numpy.savetxt("saves_text.txt", table)
    MPI.COMM_WORLD.Barrier()
