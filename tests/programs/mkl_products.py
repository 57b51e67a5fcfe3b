"""mkl_products.py STEPS: small matrix products in MKL, with a barrier after each."""

import ctypes
import glob
import sys

from mpi4py import MPI

SIZE, ROW_MAJOR, AS_IS = 200, 101, 111
mkl = ctypes.CDLL(glob.glob(f"{sys.prefix}/lib/libmkl_rt.so*")[0])
a, c = ((ctypes.c_double * SIZE**2)() for _ in range(2))
one = ctypes.c_double(1)
for _ in range(int(sys.argv[1])):
    mkl.cblas_dgemm(ROW_MAJOR, AS_IS, AS_IS, SIZE, SIZE, SIZE, one, a, SIZE, a, SIZE, one, c, SIZE)
    MPI.COMM_WORLD.Barrier()
