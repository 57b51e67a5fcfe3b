"""The child waits while its parent computes; or it raises, and the parent waits."""

import sys
import time

from mpi4py import MPI

other = MPI.Comm.Get_parent()
if other == MPI.COMM_NULL:
    other = MPI.COMM_SELF.Spawn(sys.executable, sys.argv)
    end = time.monotonic() + 3
    while sys.argv[1] == "computes" and time.monotonic() < end:
        sum(range(10_000))
elif sys.argv[1] == "raises":
    raise ValueError("bad input")
other.Barrier()
other.Disconnect()
