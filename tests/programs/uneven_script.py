"""Rank 0 alone sorts between the steps, so the others wait."""

import time

from mpi4py import MPI


def busy(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sum(range(1000))


def sort_particles():
    end = time.monotonic() + 0.015
    while time.monotonic() < end:
        sorted(range(5000))


for _ in range(100):
    busy(0.005)
    if MPI.COMM_WORLD.rank == 0:
        sort_particles()
    MPI.COMM_WORLD.allreduce(1)
