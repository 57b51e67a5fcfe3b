import re
from urllib.parse import unquote

import msgspec
import pytest

from mpiwhy.report.github import LARGEST_SUMMARY, annotations_of, append_summary
from mpiwhy.results.run import Gate, diagnose
from tests.support.jobs import MPIWHY, environment, execute
from tests.support.judging import stored

HOSTILE = "100%0A\n::add-mask::a\r##[error]b\x1b[31m\u2028, c: d"


def commands_in(log):
    """What the runner would obey, as level, title and message."""
    assert "##[" not in log
    lines = [line for line in re.split(r"[\r\n]", log) if line.lstrip().startswith("::")]
    return [
        tuple(map(unquote, re.fullmatch(r"::(\w+) title=([^:,]*)::(.*)", line).groups()))
        for line in lines
    ]


def under_github(tmp_path, *arguments, summary="summary"):
    variables = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": summary}
    return execute([MPIWHY, *arguments], cwd=tmp_path, env=environment(None, variables))


@pytest.fixture
def finding(tmp_path):
    return diagnose(stored("inflated-slots", tmp_path), None).findings[0]


def test_a_problem_is_a_warning_with_its_fix_unless_it_is_ignored(finding):
    ((level, title, message),) = commands_in(annotations_of([finding], [], [], ()))
    assert (level, title) == ("warning", "mpiwhy: busy-wait")
    assert "--mca mpi_yield_when_idle 1" in message.splitlines()[-1]
    assert annotations_of([finding], [], [], ["busy-wait"]) == ""


def test_users_text_stays_text_in_an_annotation():
    text = annotations_of([], [], [Gate(HOSTILE, 0, 1, False, HOSTILE)], ())
    assert text[:-1].isprintable()
    ((level, title, message),) = commands_in(text)
    assert (level, message[:9], message in title) == ("error", r"100%0A\n:", True)


def test_annotations_keep_to_the_runners_limits(finding):
    long = msgspec.structs.replace(finding, observations=["x" * 3000] * 2)
    commands = commands_in(annotations_of([long] * 25, [], [], ()))
    assert (len(commands), commands[-1][1]) == (10, "mpiwhy: 16 more")
    assert commands[0][2].splitlines()[1:] == ["x" * 3000, "... see the log"]


@pytest.mark.parametrize(("room", "end"), [(300, b"x\n"), (100, b"see the log.\n"), (5, b"-")])
def test_the_summary_never_outgrows_the_runners_limit(room, end, tmp_path):
    (path := tmp_path / "summary").write_bytes(b"-" * (LARGEST_SUMMARY - room))
    append_summary("x" * 200 + "\n", str(path))
    assert (path.read_bytes().endswith(end), path.stat().st_size <= LARGEST_SUMMARY) == (True, True)


def test_a_run_annotates_on_stderr_and_appends_to_the_summary(tmp_path):
    (tmp_path / "summary").write_text("earlier")
    command = ["sh", "-c", "printf out; printf unfinished >&2", HOSTILE]
    done = under_github(tmp_path, "run", "--fail-on=problem", "--", *command)
    assert (done.returncode, done.stdout) == (1, b"out")
    assert [command[:2] for command in commands_in(done.stderr.decode())] == [
        ("error", "mpiwhy: gate problem failed"),
        ("warning", "mpiwhy: not observed"),
    ]
    summary = (tmp_path / "summary").read_text()
    assert summary.startswith("earlier\n## mpiwhy: ")
    assert "| `problem` | **failed** | not observed" in summary


def test_a_summary_that_cannot_be_written_fails_no_job(tmp_path):
    done = under_github(tmp_path, "--max=wall_s=1e6", "true", summary="no/such/file")
    assert (done.returncode, b"could not write the step summary" in done.stderr) == (0, True)
