import resource

import pytest

from mpiwhy.cli.commands import report
from mpiwhy.errors import UserError
from tests.support.jobs import MPIWHY, execute
from tests.support.store_recordings import unpack


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("no/such/r.md", "No such file"),
        ("r", "Is a directory"),
        ("new/", "Is a directory"),
        ("/dev/full", "No space left"),
        ("r/stored.0.node", "part of a recording"),
    ],
)
def test_a_bad_output_is_refused(output, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report.gc, "disable", lambda: None)
    before = (unpack("proc-bind", tmp_path / "r") / "stored.0.node").read_bytes()
    with pytest.raises(UserError, match=message):
        report.main(["--format", "markdown", "--output", output, "r"])
    assert [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()] == [before]


def test_a_write_that_fails_half_way_leaves_the_old_file(tmp_path):
    recording, old = unpack("proc-bind", tmp_path / "r"), tmp_path / "old.html"
    old.write_text("mine")
    execute([MPIWHY, "report", recording, "--format", "html"])  # the limit would cut new .pyc files
    done = execute(
        [MPIWHY, "report", recording, "--output", old],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert (done.returncode, b"Could not write" in done.stderr) == (2, True)
    assert (old.read_text(), sorted(tmp_path.iterdir())) == ("mine", [old, recording])


def test_a_full_stdout_gets_a_message(tmp_path):
    with open("/dev/full", "wb") as full:
        done = execute([MPIWHY, "report", unpack("proc-bind", tmp_path)], stdout=full)
    assert (done.returncode, b"Could not write to stdout: No space" in done.stderr) == (2, True)
