"""Real kills for lack of memory, of a rank and of a stranger."""

import sys

from tests.support import labs
from tests.support.jobs import observe, stack_named

# Rank 1 has a process of another cgroup run out of memory, and is then killed by hand.
BESIDE_A_STRANGER = """
import os, subprocess, sys
from mpi4py import MPI
if MPI.COMM_WORLD.rank == 1:
    hungry = subprocess.run(sys.argv[1:] + ["-c", "b'x' * 10**9"], env={"PATH": os.defpath})
    print(hungry.returncode, flush=True)
    os.kill(os.getpid(), 9)
MPI.COMM_WORLD.Barrier()
"""

# Rank 0 dies as soon as the kernel counts a kill, and so is gone before the victim, rank 1.
GONE_BEFORE_THE_VICTIM = """
import os, re, time
from mpi4py import MPI
group = re.search(":memory:(.*)", open("/proc/self/cgroup").read())[1]
counter = os.open(f"/sys/fs/cgroup/memory{group}/memory.oom_control", os.O_RDONLY)
held = [b"x" * (MPI.COMM_WORLD.rank * 400 * 2**20)]
time.sleep(1)
MPI.COMM_WORLD.Barrier()
while MPI.COMM_WORLD.rank == 1:
    held.append(b"x" * 2**24)
while b"oom_kill 0" in os.pread(counter, 99, 0):
    pass
os.kill(os.getpid(), 9)
"""


def test_a_rank_that_runs_out_of_memory_is_named(tmp_path):
    line = "mpiexec -n 2 ./trouble memory"
    evidence = observe(stack_named("mpich-5.0"), line, tmp_path, labs.little_memory()).first[
        "evidence"
    ]
    assert (evidence["rank"], evidence["how"]) == (1, "out-of-memory")


def test_the_victim_is_named_although_another_rank_is_gone_first(tmp_path):
    line = ["mpiexec", "-n", "2", "python", "-c", GONE_BEFORE_THE_VICTIM]
    seen = observe(stack_named("mpich-5.0"), line, tmp_path, labs.little_memory("600M"))
    evidence = seen.first["evidence"]
    assert (evidence["rank"], evidence["how"], evidence["or_ranks"]) == (1, "out-of-memory", [])


def test_a_strangers_kill_is_not_laid_on_a_rank(tmp_path):
    stranger = [*map(str, labs.little_memory()), sys.executable]
    line = ["mpiexec", "-n", "2", "python", "-c", BESIDE_A_STRANGER, *stranger]
    seen = observe(stack_named("mpich-5.0"), line, tmp_path)
    assert seen.stdout.split()[0] == "137"
    assert (seen.first["rule"], seen.first["evidence"]["how"]) == ("failed-rank", "signal")
