"""A job that was started without mpiwhy."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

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


def cpu_s(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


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
    may_sample = (
        os.geteuid() == 0 or int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) <= 2
    )
    require(may_sample, "perf_event_open")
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
    with started(["sleep", "60"]) as idle:
        done = execute([MPIWHY, "attach", pid or idle.pid], cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (status, [])
    assert message in done.stderr.decode()
