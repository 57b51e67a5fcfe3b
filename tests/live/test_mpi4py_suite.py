"""mpi4py's own tests, five ranks on two CPUs, fare the same with mpiwhy as without."""

import re
import subprocess
import sys
import tarfile

import pytest

from tests.cases import THROTTLE
from tests.support.jobs import environment, execute, observe, offline, split_settings, stack_named
from tests.support.stacks import HOME

VERSION = "4.1.2"
SUBSET = "cco_obj p2p_obj comm"
ALL = f"{SUBSET} cco_buf cco_nb_buf p2p_buf util_pkl5"


def download_suite():
    source = HOME / f"mpi4py-{VERSION}"
    if not source.exists():
        download = [
            "download",
            "-q",
            "--no-deps",
            "--no-binary=mpi4py",
            "-d",
            HOME,
            f"mpi4py=={VERSION}",
        ]
        subprocess.run(
            [sys.executable, "-m", "pip", *download],
            check=True,
            env=environment(stack_named("mpich-5.0")),
        )
        with tarfile.open(f"{source}.tar.gz") as archive:
            archive.extractall(HOME, filter="data")
    return source / "test" / "main.py"


suite = pytest.fixture(scope="module", name="suite")(download_suite)


def outcome(stderr):
    """The ranks' lines interleave, so only what is written in one piece is compared."""
    return sorted(re.findall(r"Ran \d+ tests|OK|skipped=\d+|FAILED", stderr))


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "launch", "modules", "problems"),
    [
        ("openmpi-5.0", "mpiexec --oversubscribe --mca pml ob1 --mca btl self,sm", ALL, []),
        ("mpich-5.0", f"{THROTTLE} mpiexec", ALL, []),
        ("mpich-5.0", "mpiexec", SUBSET, ["busy-wait"]),
        ("mpich-4.3", "mpiexec", SUBSET, ["busy-wait"]),
    ],
)
def test_same_outcome(name, launch, modules, problems, suite, tmp_path):
    stack = stack_named(name)
    line = f"{launch} -n 5 python {suite} -q " + " ".join(f"test_{m}" for m in modules.split())
    variables, words = split_settings(line)
    bare = execute(offline(words), env=environment(stack, variables), cwd=tmp_path, limit_s=400)
    seen = observe(stack, line, tmp_path, limit_s=400)
    assert (bare.returncode, seen.status, seen.problems) == (0, 0, problems)
    assert outcome(seen.stderr) == outcome(bare.stderr.decode())
    assert outcome(seen.stderr).count("OK") == 5


@pytest.mark.full
def test_all_pass_on_mpich_43_under_the_cure(suite, tmp_path):
    line = f"mpiexec -n 5 python {suite} -q " + " ".join(f"test_{m}" for m in ALL.split())
    seen = observe(stack_named("mpich-4.3"), line, tmp_path, limit_s=400, options=["--cure"])
    assert (seen.status, seen.problems) == (0, [])
    assert [outcome(seen.stderr).count(each) for each in ("OK", "Ran 553 tests")] == [5, 5]
