"""loose_polling.py STEPS: a ring whose ranks do a little idle work between polls."""

import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
for step in range(int(sys.argv[1])):
    sending = world.isend(step, (world.rank + 1) % world.size)
    while not world.iprobe():
        sum(range(1000))
    world.recv()
    sending.wait()
