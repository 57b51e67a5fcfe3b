"""Starts MPI through a session alone, in an extension that Python loads late."""

from array import array

import mpi4py

mpi4py.rc.initialize = False
from mpi4py import MPI  # noqa: E402

session = MPI.Session.Init()
group = session.Create_group("mpi://WORLD")
comm = MPI.Intracomm.Create_from_group(group)
for _ in range(100):
    comm.Allreduce(array("d", [1.0]), array("d", [0.0]))
comm.Free()
group.Free()
session.Finalize()
