"""What observing costs a suite of short launches."""

import tempfile
from functools import partial
from pathlib import Path

from bench.pairs import ratios, spread, wall_s
from tests.support.jobs import MPIWHY, environment
from tests.support.stacks import STACKS
from tests.support.suites import ctest_suite


def suite(launches=500, pairs=3):
    """`ctest -j4` of 2-rank hellos on Open MPI 4.1, report included."""
    stack = STACKS["openmpi-4.1"]
    tests = {f"t{n}": f"{stack.launcher} -n 2 ./hello {n}" for n in range(launches)}
    with tempfile.TemporaryDirectory() as folder:
        command = ctest_suite(stack, Path(folder), tests, "-j4")
        observed, bare = (
            partial(wall_s, [*prefix, *command], env=environment(stack), cwd=folder)
            for prefix in ([MPIWHY], [])
        )
        print(f"suite of {launches}: {spread(ratios(observed, bare, pairs, warm_up=False))}")
