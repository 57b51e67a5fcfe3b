"""`mpiwhy fix`, on commands that need no MPI."""

import json
import signal
import subprocess

import pytest

from tests.support.jobs import MPIWHY, is_alive, started, wait_for
from tests.unit.cli.test_main import mpiwhy


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--"], "There is no command"),
        (["--budget", "0", "true"], "leaves no time"),
        (["--budget", "nan", "true"], "not a number of seconds"),
        (["--json", "no/such/r.json", "true"], "not a file in an existing directory"),
        (["--out", "/dev/null", "true"], "not a directory"),
        (["--", "no-such-program"], "command not found"),
    ],
)
def test_bad_input_gets_a_message(arguments, message, tmp_path):
    status, _, err = mpiwhy("fix", *arguments, cwd=tmp_path)
    assert (status, "Traceback" in err, message in err) == (2, False, True)


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["true"], "no MPI job"),
        (["A=1", "sh", "-c", "exit 3$A"], "exited with status 31"),
        (["--budget", "0.3", "sleep", "60"], "did not end within the budget"),
    ],
)
def test_no_answer(arguments, why, tmp_path):
    status, out, err = mpiwhy("fix", "--json", "-", *arguments, cwd=tmp_path)
    result = json.loads(out)
    assert (status, result["best"], result["trials"], result["answer"]) == (1, None, [], None)
    assert why in result["no_answer"]
    assert "several times" in err.splitlines()[0]


def test_ctrl_c_ends_the_job_and_still_reports(tmp_path):
    command = [MPIWHY, "fix", "--", "sh", "-c", "echo $$ > new; mv new pid; exec sleep 60"]
    with started(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        wait_for((tmp_path / "pid").exists, "the job")
        process.send_signal(signal.SIGINT)
        out, _ = process.communicate(timeout=60)
    assert (process.returncode, b"Interrupted" in out) == (130, True)
    assert not is_alive(int((tmp_path / "pid").read_text()))
