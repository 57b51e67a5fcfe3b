"""Single runs, observed and bare, of commands that need no MPI."""

import json
import signal

import pytest

from mpiwhy.experiments import process, runner
from mpiwhy.experiments.runner import Runner, argv_of
from tests.support.jobs import MPIWHY, execute, is_alive, wait_for


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["fix", "--budget=100", "--timeout=0.3", "sleep", "100"], "Raise --timeout"),
        pytest.param(["scale", "--ranks=100", "--timeout=0.3", "sleep", "{n}"], "stopped at the time limit", marks=pytest.mark.full),
        pytest.param(["compare", "--timeout=0.3", "sleep 100", "sleep 101"], "stopped at its time limit", marks=pytest.mark.full),
    ],
)  # fmt: skip
def test_the_time_limit_ends_a_run(arguments, said, tmp_path):
    verb, *rest = arguments
    done = execute([MPIWHY, verb, "--json=-", *rest], cwd=tmp_path, limit_s=60)
    assert (done.returncode, said in json.dumps(json.loads(done.stdout))) == (1, True)


def test_also_one_whose_mpiwhy_is_stuck(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "OVERTIME_S", 0.1)
    monkeypatch.setattr(process, "GRACE_S", 0.1)
    script = f"echo $$; kill -{signal.SIGSTOP.value} $PPID; exec sleep 100"
    outcome = Runner(tmp_path).observe(["sh", "-c", script], "r", limit_s=1.5)
    assert "time limit" in outcome.failure
    wait_for(lambda: not any(map(is_alive, outcome.output.read_text().split())), "the job's end")


def test_a_run_gets_its_variables_and_no_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "msgspec.py").write_text("raise SystemExit")
    script = 'echo "$A ${HOME-unset}"; readlink /proc/self/fd/0; exit 3'
    outcome = Runner(tmp_path).observe(["sh", "-c", script], "r", {"A": "a", "HOME": None})
    assert (outcome.result.exit_code, outcome.failure) == (3, "exited with status 3")
    assert outcome.output.read_text().startswith("a unset\n/dev/null\n")


@pytest.mark.full
def test_the_time_limit_ends_a_job_that_ignores_signals(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "GRACE_S", 0.5)
    script = "trap '' TERM INT; setsid sleep 100 & echo $!; wait"
    outcome = Runner(tmp_path).observe(["sh", "-c", script], "r", limit_s=1.5)
    assert "time limit" in outcome.failure
    wait_for(lambda: not is_alive(outcome.output.read_text().split()[0]), "the job's end")


def test_a_bare_run_has_its_variables_and_no_probe(tmp_path):
    script = tmp_path / "no-first-line"
    script.write_text('echo "$A/$HOME/$LD_PRELOAD/$1"; exit 5')
    script.chmod(0o700)
    variables = {"A": "1", "HOME": None}
    outcome = Runner(tmp_path).run_bare([str(script), "a b"], "r", variables, 60)
    assert (outcome.status, outcome.output.read_text()) == (5, "1///a b\n")


def test_a_bare_run_that_is_cut_short_leaves_nothing_behind(tmp_path):
    script = "setsid sleep 60 & echo $!; wait"
    outcome = Runner(tmp_path, timeout_s=1).run_bare(["sh", "-c", script], "r", {}, 60)
    assert outcome.status is None
    wait_for(lambda: not is_alive(int(outcome.output.read_text())), "the end of its child")


def test_only_a_line_that_needs_a_shell_gets_one():
    assert argv_of("A='1 2' mpirun ./app") == ["A=1 2", "mpirun", "./app"]
    assert argv_of("cd x && mpirun ./app")[-2:] == ["-c", "cd x && mpirun ./app"]
