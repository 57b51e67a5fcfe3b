"""Loads an MPI library and unloads it, several times and at other addresses, before it uses it."""

import _ctypes
import ctypes
import mmap

gaps = []
for _ in range(4):
    _ctypes.dlclose(ctypes.CDLL("./libtiny_mpi.so")._handle)
    gaps += [mmap.mmap(-1, 4096) for _ in range(50)]
library = ctypes.CDLL("./libtiny_mpi.so")
library.MPI_Init(None, None)
for _ in range(7):
    library.MPI_Barrier(0)
library.MPI_Finalize()
