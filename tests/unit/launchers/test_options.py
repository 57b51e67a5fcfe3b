"""Options and variables that conflict, hide others or change by version, as `check` reads them."""

import json
import os
import shlex
import tracemalloc

import pytest

from mpiwhy import wording
from mpiwhy.cli.main import dispatch
from mpiwhy.cpulist import parse_cpus
from mpiwhy.launchers.cmdline import LONGEST_WORD
from tests.support.jobs import execute, split_settings

CORES, THREADS = "pack:2 numa:1 core:8 pu:1", "pack:2 numa:1 core:8 pu:2"
FOUR_NODES = (
    "SLURM_JOB_ID=7 SLURM_JOB_NUM_NODES=4 SLURM_NODELIST='n[1-4]' SLURM_TASKS_PER_NODE='32(x4)'"
)
ONE_NODE = (
    "SLURM_JOB_ID=7 SLURM_JOB_NUM_NODES=1 SLURM_NODELIST=n1 SLURM_TASKS_PER_NODE=2 SLURM_NTASKS=2"
)


@pytest.fixture
def answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(verb, node, launcher, *arguments, variables=()):
        clean = {"HOME": str(tmp_path), "PATH": str(tmp_path)}
        monkeypatch.setattr(os, "environ", clean | dict(variables))
        dispatch([verb, "--topology", node, "--launcher", launcher, "--json", "r.json", *arguments])
        return json.loads((tmp_path / "r.json").read_text())

    return run


@pytest.fixture
def check(answer):
    def run(node, launcher, threads, line):
        variables, words = split_settings(line)
        options = ["--threads", str(threads), "--", *words]
        return answer("check", node, launcher, *options, variables=variables)

    return run


def problems(result):
    return [each["rule"] for each in result["findings"] if each["severity"] == "problem"]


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
def test_a_fix_has_no_rival_and_checks_clean(check, node, launcher, threads, line, expected):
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


@pytest.mark.parametrize(
    ("version", "variable", "cpus"),
    [
        ("21.08", "SLURM_CPUS_PER_TASK=8", 8),
        ("22.05", "SLURM_CPUS_PER_TASK=8", 1),
        ("22.05", "SRUN_CPUS_PER_TASK=8", 8),
        ("23.02", "SRUN_CPUS_PER_TASK=8", 8),
        ("23.02", "SLURM_TRES_PER_TASK=cpu:8", 8),
        ("23.11", "SRUN_CPUS_PER_TASK=8", 1),
        ("24.05", "SLURM_CPUS_PER_TASK=8", 8),
        ("24.05", "SLURM_TRES_PER_TASK=cpu=8", 8),
    ],
)
def test_each_slurm_reads_its_own_variable_for_the_cpus(check, version, variable, cpus):
    result = check(CORES, f"srun-{version}", 1, f"{variable} srun -N1 -n2 ./pool")
    assert [each["cpu_count"] for each in result["placement"]] == [cpus, cpus]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("SLURM_CPUS_PER_TASK=2 SLURM_TRES_PER_TASK=cpu=4 srun -n2 ./pool", "disagrees with"),
        ("srun -n2 -c2 --cpus-per-gpu=2 ./pool", "exclude each other"),
        ("srun -n2 -c2 --tres-per-task=cpu=2 ./pool", "exclude each other"),
        (f"{ONE_NODE} srun -N2 ./pool", "2 nodes are asked"),
        ("srun -n2 --exact --whole ./pool", "exclude each other"),
    ],
)
def test_what_srun_refuses(check, line, cause):
    result = check(CORES, "srun-24.05", 1, line)
    assert (result["refused"], cause in result["not_observed"][0]["cause"]) == (True, True)


def test_slurm_23_02_refuses_two_counts_that_agree(check):
    line = "SLURM_TRES_PER_TASK=cpu:2 srun -N1 -n2 -c2 ./pool"
    assert [check(CORES, f"srun-{v}", 1, line)["refused"] for v in ("23.02", "23.11")] == [
        True,
        False,
    ]


def test_an_allocation_of_nodes_alone_starts_one_task_on_each(check):
    result = check(THREADS, "srun-24.05", 32, f"{FOUR_NODES} srun ./pool")
    assert (result["ranks"], problems(result)) == (4, [])


def test_a_step_with_no_count_of_cpus_has_all_of_its_allocation(check):
    allocation = "SLURM_JOB_ID=7 SLURM_NODELIST=n1 SLURM_TASKS_PER_NODE=1 SLURM_NTASKS=1"
    result = check(CORES, "srun-22.05", 2, f"{allocation} SLURM_CPUS_PER_TASK=2 srun ./pool")
    assert ([each["cpu_count"] for each in result["placement"]], problems(result)) == ([2], [])


@pytest.mark.parametrize(
    ("options", "counts"),
    [("-n1", [2]), ("-n2", [1, 1]), ("-n3", [4, 4, 4]), ("-n2 --cpu-bind=cores", [2, 2])],
)
def test_a_step_gets_whole_cores(check, options, counts):
    result = check(THREADS, "srun-22.05", 1, f"srun -N1 {options} ./pool")
    assert [each["cpu_count"] for each in result["placement"]] == counts


def test_options_for_gpus_beside_a_count_of_cpus(check):
    line = "srun -N 1 -n 64 -c 2 --cpu_bind=cores -G 4 --gpu-bind=single:1 ./pool"
    result = check("pack:1 numa:4 core:16 pu:2", "srun-24.05", 1, line)
    assert (result["ranks"], problems(result)) == (64, [])


@pytest.mark.parametrize("launcher", ["openmpi-5", "mpich-5", "intel-2021.19", "srun"])
def test_the_line_of_a_crowded_plan_starts_and_gives_the_masks(answer, launcher, tmp_path):
    node = "pack:2 numa:1 core:64 pu:2"
    plan = answer("plan", node, launcher, "--ranks", "3001", "--", "./pool")
    words = [*plan["argv"], *plan["env"].values()]
    assert max(map(len, words)) < LONGEST_WORD // 16
    result = answer("check", node, launcher, "--", *plan["argv"], variables=plan["env"])
    if launcher != "srun":  # nothing is predicted for its --overcommit with no binding
        assert result["placement"] == plan["placement"]
    if "sh" in plan["argv"]:
        (tmp_path / "taskset").write_text('#!/bin/sh\necho "$2"\n')
        (tmp_path / "taskset").chmod(0o755)
        wrapper = ["/bin/sh", *plan["argv"][plan["argv"].index("sh") + 1 :]]
        names = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
        for rank in (0, 1500, 1501, 3000):
            env = {"PATH": str(tmp_path), **dict.fromkeys(names, str(rank))}
            printed = execute(wrapper, env=env).stdout.decode().strip()
            assert sorted(parse_cpus(printed)) == plan["placement"][rank]["cpus"]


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
