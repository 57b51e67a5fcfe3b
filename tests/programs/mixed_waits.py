"""STEPS EVERY: passes buffers around a ring, and probes for every EVERY-th one; 0 for none."""

import sys

from mpi4py import MPI

world, (steps, every) = MPI.COMM_WORLD, map(int, sys.argv[1:])
for step in range(steps):
    sending = world.Isend(bytes(8), (world.rank + 1) % world.size)
    if every and step % every == 0:
        world.Probe()
    world.Recv(bytearray(8))
    sending.Wait()
