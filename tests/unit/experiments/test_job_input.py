"""Every run of an experiment gets the same input, or none is started."""

import os
import socket
import subprocess

import pytest

from mpiwhy.experiments import job_input
from mpiwhy.experiments.job_input import UnequalInput
from tests.support.history import History
from tests.support.jobs import MPIWHY, environment, execute, started, wait_for

full = pytest.mark.full
JOB = 'echo "run: $(cat ${1-})" >> "$SEEN"'
VERBS = {
    "fix": "fix -- sh job.sh",
    "scale": "scale --ranks 2,4 -- env N={n} sh job.sh",
    "compare": "compare --repeat 1 'sh job.sh' 'sh ./job.sh'",
    "bisect": "bisect HEAD~ HEAD --by ending --build 'cat >> $SEEN' -- sh job.sh",
}
TWICE = "compare --repeat 1 '{0}' '{0}'".format


@pytest.fixture
def project(tmp_path):
    history = History(tmp_path / "project")
    for number in range(2):
        history.commit({"job.sh": JOB, "n": str(number)})
    (history.root / "in.txt").write_text("header\ndata\n")
    return history.root


def variables(project):
    return environment(None, {"SEEN": str(project.parent / "seen"), "MPIWHY": MPIWHY})


def seen(project):
    path = project.parent / "seen"
    return path.read_text().splitlines() if path.exists() else []


def shell(line, project, **options):
    argv = ["bash", "-c", line]
    done = execute(argv, input=None, cwd=project, env=variables(project), **options)
    assert b"Traceback" not in done.stderr
    return done.returncode, done.stderr.decode()


@pytest.mark.parametrize(
    ("verb", "runs"), [("fix", 1), ("scale", 1), ("compare", 2), ("bisect", 4)]
)
def test_a_file_is_replayed_from_where_we_got_it(verb, runs, project):
    shell(f"{{ read header; $MPIWHY {VERBS[verb]}; }} < in.txt", project)
    assert seen(project) == ["run: data"] * runs


@pytest.mark.parametrize("verb", VERBS)
def test_a_pipe_with_input_is_refused_before_the_first_run(verb, project):
    status, err = shell(f"cat in.txt | $MPIWHY {VERBS[verb]}", project)
    assert (status, seen(project), "`< FILE`" in err) == (2, [], True)
    assert not (project / ".mpiwhy").exists()


def test_a_job_that_writes_over_its_input_still_gets_the_first(project):
    (project / "job.sh").write_text(f"{JOB}; echo result > in.txt")
    shell(f"$MPIWHY {TWICE('sh job.sh /dev/stdin')} < in.txt", project)
    assert seen(project) == ["run: header", "data"] * 2


def test_a_file_too_large_to_copy_must_not_change(tmp_path):
    (path := tmp_path / "large").write_text("one")
    with open(path) as file:
        replay = job_input._Replay(file.fileno(), 1, "standard input")
        replay.rewind()
        assert file.read() == "ne"
        path.write_text("another")
        with pytest.raises(UnequalInput, match="has changed since the first run"):
            replay.rewind()


def test_another_descriptor_of_a_file_is_replayed_too(project):
    (project / "job.sh").write_text(f"exec <&3; {JOB}")
    shell(f"{{ read -u 3 header; $MPIWHY {TWICE('sh job.sh')}; }} 3< in.txt < /dev/null", project)
    assert seen(project) == ["run: data"] * 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("$MPIWHY fix -- sh job.sh <(cat in.txt) < /dev/null", "is a pipe"),
        ("mkfifo p; $MPIWHY fix -- sh -c 'sh job.sh <p' < /dev/null", "p is a named pipe"),
        ("$MPIWHY fix -- sh job.sh < <(cat in.txt)", "through a pipe"),
    ],
)
def test_what_can_be_read_only_once_is_refused(line, message, project):
    status, err = shell(line, project)
    assert (status, seen(project), message in err) == (2, [], True)


@pytest.mark.parametrize(
    "line", ["{} <&-", "true | {}", pytest.param("{} < /dev/null", marks=full), pytest.param("{} 0> f", marks=full)]
)  # fmt: skip
def test_no_input_is_no_reason_to_refuse(line, project):
    status, _ = shell(line.format(f"$MPIWHY {VERBS['fix']}"), project)
    assert (status, seen(project)) == (1, ["run: "])


@pytest.mark.parametrize("kind", ["pipe", "socket", "terminal"])
def test_nor_is_a_channel_that_the_caller_leaves_idle(kind, project):
    makers = {
        "pipe": os.pipe,
        "socket": lambda: [end.detach() for end in socket.socketpair()],
        "terminal": lambda: os.openpty()[::-1],
    }
    ours, theirs = makers[kind]()
    with open(ours, "rb") as stdin, open(theirs, "wb", buffering=0) as caller:
        status, _ = shell(f"$MPIWHY {VERBS['fix']}", project, stdin=stdin)
        assert (status, seen(project)) == (1, ["run: "])
        caller.write(b"data\n")
        status, _ = shell(f"$MPIWHY {VERBS['fix']} /dev/stdin", project, stdin=stdin)
        assert (status, seen(project)) == (2, ["run: "])


def behind_a_slow_program(project, its_last_step):
    os.mkfifo(project.parent / "go")
    line = f"(read go < ../go; {its_last_step}) | $MPIWHY {VERBS['fix']}"
    return started(
        ["bash", "-c", line], cwd=project, env=variables(project), stderr=subprocess.PIPE
    )


def test_a_slow_program_in_front_of_the_pipe_is_waited_for(project):
    with behind_a_slow_program(project, "cat in.txt") as process:
        assert b"Waiting to see" in process.stderr.readline()
        (project.parent / "go").write_text("\n")
        assert (process.wait(60), seen(project)) == (2, [])


@full
@pytest.mark.parametrize(("step", "status", "lines"), [("cat in.txt", 2, []), (":", 1, ["run: "])])
def test_the_job_waits_with_a_still_slower_one(step, status, lines, project):
    (project / "job.sh").write_text(f"touch ../started; {JOB}")
    with behind_a_slow_program(project, step) as process:
        wait_for((project.parent / "started").exists, "the first run")
        (project.parent / "go").write_text("\n")
        assert (process.wait(60), seen(project)) == (status, lines)
