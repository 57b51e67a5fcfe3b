"""The thread that should send raises an exception, so both ranks wait for ever."""

import threading

from mpi4py import MPI

world = MPI.COMM_WORLD
if world.rank == 0:
    sender = threading.Thread(target=lambda: world.send({}["halo"], 1))
    sender.start()
    sender.join()
world.recv(source=1 - world.rank)
