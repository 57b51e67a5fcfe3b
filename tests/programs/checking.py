"""Loads its thread pool after MPI has started; given paths, prints mpiwhy.check()."""

import importlib
import os
import sys

from mpi4py import MPI

if "--one-thread" in sys.argv:
    sys.argv.remove("--one-thread")
    os.environ["OMP_NUM_THREADS"] = "1"
importlib.import_module("numpy")
if MPI.COMM_WORLD.rank == 1 and sys.argv[1:]:
    sys.path += sys.argv[1:]
    findings = importlib.import_module("mpiwhy").check()
    print([(f.rule, f.basis, f.fixes[0].env) for f in findings if f.severity == "problem"])
MPI.COMM_WORLD.Barrier()
