"""A job that was started without mpiwhy."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import labs
from tests.support.jobs import (
    MPIWHY,
    build_what_is_named,
    descendants,
    environment,
    execute,
    offline,
    require,
    split_settings,
    stack_named,
    started,
    wait_for,
)
from tests.support.stacks import PROGRAMS


def cpu_s(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def require_sampling():
    paranoid = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
    require(os.geteuid() == 0 or paranoid <= 2, "perf_event_open")


@contextmanager
def running(name, line, ranks):
    """The pid of the launcher's parent and those of the ranks, once they are past their start."""
    stack, (variables, words) = stack_named(name), split_settings(line)
    build_what_is_named(stack, words)
    program = next(word for word in words if word.startswith("./"))

    def ranks_at_work():
        pids = [
            p
            for p in descendants(job.pid)
            if Path(f"/proc/{p}/cmdline").read_text().startswith(program)
        ]
        return len(pids) == ranks and min(map(cpu_s, pids)) > 0.3 and pids

    options = {
        "cwd": stack.directory,
        "env": environment(stack, variables),
        "stdin": subprocess.DEVNULL,
    }
    with started(offline(["timeout", "60", *words]), **options) as job:
        try:
            yield job, wait_for(ranks_at_work, "the ranks")
            assert job.poll() is None
        finally:
            job.terminate()
            job.wait(30)


def attach(pid, tmp_path):
    done = execute([MPIWHY, "attach", pid, "--seconds", "2", "--json", "-"], cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, b"")
    result = json.loads(done.stdout)
    assert "without the probe" in result["not_observed"][0]["cause"]
    return result, [each for each in result["findings"] if each["severity"] == "problem"]


@pytest.mark.parametrize("target", ["launcher", pytest.param("rank", marks=pytest.mark.full)])
def test_confined_threads(target, tmp_path):
    with running(
        "openmpi-4.1", "OMP_NUM_THREADS=2 mpiexec.openmpi -n 1 ./hybrid 999999 100000", 1
    ) as (job, ranks):
        result, (problem,) = attach(
            descendants(job.pid)[0] if target == "launcher" else ranks[0], tmp_path
        )
    assert problem["rule"] == "confined-threads"
    assert problem["cost_s"] < result["wall_s"] < 4
    assert problem["fixes"][0]["argv"][:3] == ["mpiexec.openmpi", "--map-by", "slot:PE=2"]
    assert set(result["jobs"][0]["phases_s"].values()) == {None}


@pytest.mark.full
def test_spinning_ranks_below_a_script(tmp_path):
    require_sampling()
    with running("mpich-5.0", "mpiexec -n 5 ./chatty 999999 20000", 5) as (job, _):
        result, (problem,) = attach(job.pid, tmp_path)
    assert (problem["rule"], result["jobs"][0]["ranks"]) == ("busy-wait", 5)
    assert "MPIR_CVAR_CH4_PROGRESS_THROTTLE" in problem["fixes"][0]["env"]


@pytest.mark.parametrize(("options", "ranks"), [("", 2), ("--oversubscribe", 4)])
@pytest.mark.full
def test_a_healthy_job_gets_no_problem(options, ranks, tmp_path):
    with running(
        "openmpi-4.1", f"mpiexec.openmpi {options} -n {ranks} ./chatty 9999999 20000", ranks
    ) as (job, _):
        assert attach(job.pid, tmp_path)[1] == []


@pytest.mark.parametrize(
    ("pid", "status", "message"), [(2**22, 2, "There is no process"), (None, 1, "has no ranks")]
)
def test_what_is_no_job(pid, status, message, tmp_path):
    without_slurm = environment(changes={"PATH": str(tmp_path)})
    with started(["sleep", "60"]) as idle:
        done = execute([MPIWHY, "attach", pid or idle.pid], cwd=tmp_path, env=without_slurm)
    assert (done.returncode, list(tmp_path.iterdir())) == (status, [])
    assert message in done.stderr.decode()


def places(result):
    """Each group's ranks, state, and innermost line without its folder."""
    return [
        (g["where"][0]["ranks"], g["state"], next(map(os.path.basename, g["frames"]), None))
        for g in result["present"]
    ]


def line_of(program, text):
    lines = (PROGRAMS / program).read_text().splitlines()
    return f"{program}:{next(at for at, line in enumerate(lines, 1) if text in line)}"


def attach_when_settled(name, line, tmp_path, is_settled, before=(), options=()):
    """A job that mpiwhy did not start tells nobody when it has come to its wait."""
    stack, words = stack_named(name), line.split()
    build_what_is_named(stack, words)
    how = {"cwd": stack.directory, "env": environment(stack), "stdin": subprocess.DEVNULL}
    with started(offline(["timeout", "60", *words]), **how) as job:

        def settled_result():
            assert job.poll() is None
            argv = [*before, MPIWHY, "attach", job.pid, "--seconds=1", "--json=-", *options]
            output = execute(argv, cwd=tmp_path).stdout
            return output and is_settled(result := json.loads(output)) and result

        try:
            result = wait_for(settled_result, "the ranks to come to their places")
            assert job.poll() is None
            return result
        finally:
            job.terminate()
            job.wait(30)


def is_past_init(result):
    states = [group["state"] for group in result["present"]]
    is_whole = result["jobs"][0]["ranks"] == result["jobs"][0]["ranks_observed"]
    return is_whole and all(s.startswith("in MPI_") and "Init" not in s for s in states)


@pytest.mark.full
@pytest.mark.parametrize(
    ("stack", "line", "expected"),
    [
        (
            "intel",
            "mpiexec -n 3 timeout 60 ./trouble deadlock",
            [([1], "in MPI_Recv", "trouble.c", "MPI_Recv"), ([0, 2], "in MPI_Barrier", "trouble.c", '!IS("finalize-barrier")')],
        ),
        (
            "openmpi-4.1",
            "mpiexec.openmpi --oversubscribe -n 3 ./stuck",
            [([1], "in MPI_Recv", "stuck.f90", "MPI_Recv"), ([0, 2], "in MPI_Barrier", "stuck.f90", "MPI_Barrier")],
        ),
        (
            "mpich-4.0",
            "mpiexec.mpich -n 2 ./worker_deadlock",
            [([0, 1], "in MPI_Recv", "worker_deadlock.c", "MPI_Recv")],
        ),
        (
            "mpich-4.3",
            "mpiexec -n 3 python bad_input.py",
            [([1], "in MPI_Finalize", None, None), ([0, 2], "in MPI_Barrier", "bad_input.py", "arrier")],
        ),
    ],
    ids=["C below a wrapper", "Fortran", "threads", "Python"],
)  # fmt: skip
def test_a_stuck_job_has_its_places(stack, line, expected, tmp_path):
    require_sampling()
    result = attach_when_settled(stack, line, tmp_path, lambda result: result["stood_still_s"])
    assert result["verdict"] != "healthy"
    assert places(result) == [
        (ranks, state, file and line_of(file, text)) for ranks, state, file, text in expected
    ]


@pytest.mark.full
def test_a_loop_that_is_always_in_one_call_does_not_stand_still(tmp_path):
    require_sampling()
    line = "mpiexec.openmpi -n 2 ./chatty 2000000000 0"
    result = attach_when_settled("openmpi-4.1", line, tmp_path, is_past_init)
    assert result["stood_still_s"] is None
    assert [group["seconds"] for group in result["present"]] == [None] * len(result["present"])


@pytest.mark.full
def test_without_sampling_no_rank_is_paused_unless_that_is_allowed(tmp_path):
    job = "mpich-5.0", "mpiexec -n 2 ./trouble deadlock", tmp_path
    before = [stack_named("mpich-5.0").build("without_sampling")]

    def spins(result):
        return {group["activity"] for group in result["present"]} == {"busy"}

    unseen = attach_when_settled(*job, spins, before)
    assert [group["frames"] for group in unseen["present"]] == [[]]
    assert any("--may-pause" in gap["remedy"] for gap in unseen["not_observed"])
    seen = attach_when_settled(*job, is_past_init, before, ["--may-pause"])
    assert [state for _, state, _ in places(seen)] == ["in MPI_Barrier", "in MPI_Recv"]
    assert (unseen["stood_still_s"], seen["stood_still_s"]) == (None, None)


ON_THE_LOGIN_NODE = """
sbatch -Q -t 2 -N 2 -n 4 --array=3-4 --wrap "srun --mpi=pmi2 $2 deadlock"
until "$1" attach --job 1_3 --seconds 1 --json array.json --out array 2>/dev/null &&
    grep -q '"stood_still_s": *[0-9]' array.json; do rm -rf array; done >/dev/null
"$1" attach --job 1_3.0 --seconds 1 --json step.json >/dev/null
"$1" attach --job 1_4 2>pending
"$1" attach 4194305 2>unknown
squeue -h -s -o %i/%j | sort >steps
scancel 1
"""


@pytest.mark.full
def test_a_slurm_job_is_seen_on_all_its_nodes(shared):
    require_sampling()
    program = stack_named("mpich-5.0").build("trouble")
    argv = [*labs.slurm(), "bash", "-c", ON_THE_LOGIN_NODE, "-", MPIWHY, program]
    done = execute(offline(argv), cwd=shared)
    assert done.returncode == 0, done.stderr.decode()
    again = execute([MPIWHY, "report", "--format", "json", shared / "array"]).stdout
    for text in (again, (shared / "array.json").read_text(), (shared / "step.json").read_text()):
        groups = [(g["state"], *g["where"]) for g in json.loads(text)["present"]]
        assert groups == [
            ("in MPI_Recv", {"job": 0, "hosts": ["node2"], "ranks": [1]}),
            ("in MPI_Barrier", {"job": 0, "hosts": ["node2", "node3"], "ranks": [0, 2, 3]}),
        ]
    assert "Job 1_4 has not started" in (shared / "pending").read_text()
    assert "Slurm knows no job 4194305" in (shared / "unknown").read_text()
    assert (shared / "steps").read_text().split() == ["1_3.0/trouble", "1_3.batch/batch"]


@pytest.mark.full
def test_a_rank_outside_mpi_has_its_system_call_and_file(tmp_path):
    require_sampling()
    os.mkfifo(fifo := tmp_path / "mesh")
    script = tmp_path / "reads_mesh"
    script.write_text(
        "from mpi4py import MPI\n"
        f"if MPI.COMM_WORLD.rank == 1: open('{fifo}')\n"
        "MPI.COMM_WORLD.Barrier()\n"
    )
    line = f"mpiexec -n 2 python {script}"
    result = attach_when_settled("mpich-5.0", line, tmp_path, lambda each: each["stood_still_s"])
    assert places(result) == [
        ([1], "outside MPI", "reads_mesh:2"),
        ([0], "in MPI_Barrier", "reads_mesh:3"),
    ]
    assert re.search("system call `openat`.*/mesh`", result["present"][0]["activity"])


@pytest.mark.full
def test_a_listening_thread_does_not_hide_the_main_thread(tmp_path):
    require_sampling()
    line = "mpiexec.mpich -n 2 ./beside_a_listener"
    result = attach_when_settled("mpich-4.0", line, tmp_path, is_past_init)
    (group,) = (each for each in result["present"] if each["where"][0]["ranks"] == [1])
    assert "the main thread is in wait_for_the_mesh at " in group["activity"]


@pytest.mark.full
def test_the_workers_of_torchrun_have_their_calls_and_lines(tmp_path):
    require_sampling()

    def all_wait(result):
        states = {group["state"] for group in result["present"]}
        return result["stood_still_s"] and not states & {"in the script", "in init_process_group"}

    line = "torchrun --nproc-per-node 2 training.py skips"
    assert places(attach_when_settled("torch", line, tmp_path, all_wait)) == [
        ([0], "in all_reduce", line_of("training.py", "dist.all_reduce(total)")),
        ([1], "in barrier", line_of("training.py", "dist.barrier(SECOND)")),
    ]
