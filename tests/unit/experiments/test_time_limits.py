"""An experiment keeps the user's time limit, even if the run's own mpiwhy does not."""

import json
import os
import signal

import pytest

from mpiwhy.experiments import run_log, runs
from mpiwhy.experiments.run_log import RunLog
from mpiwhy.recording.secrets import Secrets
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
    monkeypatch.setattr(runs, "OVERTIME_S", 0.1)
    monkeypatch.setattr(runs, "GRACE_S", 0.1)
    script = f"echo $$; kill -{signal.SIGSTOP.value} $PPID; exec sleep 100"
    outcome = runs.observed_run(["sh", "-c", script], tmp_path / "r", limit_s=1.5)
    assert "time limit" in outcome.failure
    wait_for(lambda: not any(map(is_alive, outcome.output.read_text().split())), "the job's end")


def test_the_word_of_a_hang_is_found_however_it_was_written(tmp_path, monkeypatch):
    monkeypatch.setattr(run_log, "BLOCK", 64)
    log, told = RunLog(tmp_path / "log"), []
    for piece in (
        b"step\n" * 100,
        b"mpiwhy: the job is left ru",
        b"nning.\n" + b"step\n" * 100,
        b"",
    ):
        os.write(log.descriptor, piece)
        told.append(log.tells_of_a_hang())
    log.close(Secrets({}))
    assert told == [False, False, True, False]
