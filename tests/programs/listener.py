"""Healthy: one thread waits for a message while the main one reads from a slow program."""

import subprocess
import threading

from mpi4py import MPI

listener = threading.Thread(target=MPI.COMM_WORLD.recv)
listener.start()
subprocess.run(["sleep", "3"], stdout=subprocess.PIPE, check=True)
MPI.COMM_WORLD.send(None, 0)
listener.join()
