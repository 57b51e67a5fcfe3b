"""Options and variables that conflict, hide others or change by version, as `check` reads them."""

import shlex
import tracemalloc

import pytest

from mpiwhy import wording
from mpiwhy.cli.main import dispatch
from tests.support.checking import CORES, ONE_NODE, THREADS, problems
from tests.support.jobs import split_settings

# fmt: off
FIXES = [
    (CORES, "openmpi-5.0", 4, "mpirun -n 2 numactl --interleave=all ./pool", "mpirun --map-by slot:PE=4 -n 2 numactl --interleave=all ./pool"),
    (CORES, "openmpi-5.0", 4, "mpirun -n 2 numactl --interleave all ./pool", "mpirun --map-by slot:PE=4 -n 2 numactl --interleave all ./pool"),
    (CORES, "mpich-5.0", 4, "mpiexec -n 2 numactl -i all -C 0-3 ./pool", "mpiexec -bind-to core:4 -n 2 numactl -i all ./pool"),
    (CORES, "openmpi-5.0", 8, "mpirun -npersocket 1 --bind-to core ./pool", "mpirun --map-by ppr:1:package:PE=8 --bind-to core ./pool"),
    (CORES, "openmpi-4.1", 4, "mpirun --bynode -n 2 ./pool", "mpirun --map-by node:PE=4 -n 2 ./pool"),
    (CORES, "openmpi-4.1", 4, "mpirun --ppr 1:socket --bind-to core ./pool", "mpirun --map-by ppr:1:socket:PE=4 --bind-to core ./pool"),
    (CORES, "openmpi-5.0", 4, "mpirun --mapby core --bindto core -n 2 ./pool", "mpirun --mapby slot:PE=4 --bindto core -n 2 ./pool"),
    (CORES, "openmpi-5.0", 4, "mpirun --gomca btl self --map-by core -n 2 ./pool", "mpirun --gomca btl self --map-by slot:PE=4 -n 2 ./pool"),
    (CORES, "openmpi-5.0", 4, "mpirun --prepend-env A /a --map-by core -n 2 ./pool", "mpirun --prepend-env A /a --map-by slot:PE=4 -n 2 ./pool"),
    (THREADS, "srun-24.05", 8, "SRUN_CPUS_PER_TASK=8 srun -N1 -n4 ./pool", "srun --cpu-bind=cores --cpus-per-task=8 -N1 -n4 ./pool"),
    (THREADS, "srun-24.05", 4, "srun -N1 -n2 --threads-per-core=1 ./pool", "srun --cpu-bind=cores --cpus-per-task=4 -N1 -n2 --threads-per-core=1 ./pool"),
    (THREADS, "srun-24.05", 4, "srun -N1 -n2 --hint=nomultithread ./pool", "srun --cpus-per-task=4 -N1 -n2 --hint=nomultithread ./pool"),
    (THREADS, "srun-24.05", 4, "srun -N1 -n2 -c2 --hint=nomultithread --cpu-bind=cores ./pool", "srun -N1 -n2 -c4 --hint=nomultithread ./pool"),
    (THREADS, "srun-24.05", 4, "srun -N1 -n2 --tres-per-task=cpu=1 ./pool", "srun --cpu-bind=cores -N1 -n2 --tres-per-task=cpu=8 ./pool"),
    (THREADS, "srun-23.02", 4, "srun -N1 -n2 --tres-per-task=cpu:1 ./pool", "srun --cpu-bind=cores -N1 -n2 --tres-per-task=cpu:8 ./pool"),
    (THREADS, "srun-23.02", 4, "SLURM_TRES_PER_TASK=cpu:1 srun -N1 -n2 ./pool", "srun --cpu-bind=cores --tres-per-task=cpu:8 -N1 -n2 ./pool"),
    (THREADS, "srun-24.05", 4, f"{ONE_NODE} SLURM_JOB_CPUS_PER_NODE=16 SLURM_THREADS_PER_CORE=1 srun -c1 ./pool", "srun --cpu-bind=cores -c4 ./pool"),
    *(
        (CORES, "srun-24.05", 1, f"srun -N1 -n2 {switch} taskset -c 0 ./pool", f"srun --cpu-bind=cores -N1 -n2 {switch} ./pool")
        for switch in ("--whole", "--x11", "--resv-ports", "--contiguous", "--send-libs", "--nice", "-lu")
    ),
]
# fmt: on


@pytest.mark.parametrize(("node", "launcher", "threads", "line", "expected"), FIXES)
def test_a_fix_has_no_conflicting_option_and_checks_clean(
    check, node, launcher, threads, line, expected
):
    result = check(node, launcher, threads, line)
    assert problems(result) in (["confined-threads"], ["shared-cores"])
    fix = result["findings"][0]["fixes"][0]
    assert wording.shell_line(fix["argv"], fix["env"]) == expected
    variables = map("=".join, split_settings(line)[0].items())
    fixed = check(node, launcher, threads, shlex.join([*variables, *fix["argv"]]))
    assert (bool(fixed["placement"]), problems(fixed)) == (True, [])


def test_a_policy_for_memory_is_not_blamed_for_the_masks(check):
    result = check(CORES, "openmpi-5.0", 4, "mpirun -n 2 numactl --interleave=all ./pool")
    assert "numactl" not in result["findings"][0]["why"]


def test_an_oversubscribed_check_stores_a_wide_mask_once(tmp_path, monkeypatch):
    """A mask of its own for each of these ranks would take 160 MB."""
    monkeypatch.setenv("PATH", str(tmp_path))
    options = ["--topology", "pack:2 numa:1 core:256 pu:2", "--launcher", "mpich-5.0"]
    tracemalloc.start()
    try:
        assert dispatch(["check", *options, "--", "mpiexec", "-n", "5000", "./pool"]) == 0
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
