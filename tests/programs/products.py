"""Products of large matrices, which OpenBLAS shares among as many threads as it has CPUs."""

import time

import numpy
from mpi4py import MPI

matrix, end = numpy.ones((700, 700)), time.monotonic() + 2
while time.monotonic() < end:
    matrix @ matrix
MPI.COMM_WORLD.Barrier()
