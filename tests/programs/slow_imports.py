"""Compiles modules for a while before MPI starts, as a large package without byte code does."""

import argparse
import time
from pathlib import Path

while time.process_time() < 1.5:
    compile(Path(argparse.__file__).read_text(), "module", "exec")

from mpi4py import MPI  # noqa: E402

MPI.COMM_WORLD.Barrier()
