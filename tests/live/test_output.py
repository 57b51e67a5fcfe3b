"""The job's output: folded from stderr's file, relayed, and held back."""

import json
import os
import random
import signal
import subprocess

import pytest

from mpiwhy.logs.repeats import SHOWN
from tests.support.jobs import MPIWHY, environment, execute, offline, stack_named, started
from tests.support.stacks import PROGRAMS
from tests.support.terminal import terminal

FLOOD = PROGRAMS / "flood.sh"
MODES = ["--watch-output", "--fold-output"]
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


def shell(mode, script):
    return [MPIWHY, mode, "--json", "r.json", "sh", "-c", script]


def floods(directory):
    findings = json.loads((directory / "r.json").read_bytes())["findings"]
    return [finding["evidence"] for finding in findings if finding["rule"] == "log-flood"]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("openmpi-4.1", ["--tag-output", "--timestamp-output"]),
        ("openmpi-5.0", ["--tag-output"]),
        ("mpich-5.0", ["-prepend-rank"]),
    ],
)
def test_a_flood_in_the_file_of_stderr_is_counted_by_rank(name, flags, tmp_path):
    stack = stack_named(name)
    log = tmp_path / "job.log"
    log.write_text("[0] error: an earlier job's\n" * 5000)
    command = [MPIWHY, "--json", "r.json", stack.launcher, *flags, "-n", "2", FLOOD, "1000"]
    with open(log, "ab") as file:
        execute(offline(command), env=environment(stack), cwd=tmp_path, stderr=file, limit_s=30)
    (flood,) = floods(tmp_path)
    assert "earlier" not in flood["message"]
    assert flood["by_rank"] == {"0": 1000, "1": 1000}
    assert "log-flood: one message came" in log.read_text()
    assert b"log-flood" in execute([MPIWHY, "report"], cwd=tmp_path).stdout


def test_watching_changes_no_byte(tmp_path):
    data = random.Random(0).randbytes(300_000)
    done = execute(shell(MODES[0], f"cat; {FLOOD} 1500; exit 3"), input=data, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (3, data)
    assert done.stderr.partition(b"mpiwhy: ")[0].count(b"the queue full\n") == 1500
    assert floods(tmp_path)[0]["count"] == 1500


def test_folding_holds_repeats_back_and_keeps_them(tmp_path):
    done = execute(shell(MODES[1], f"{FLOOD} 1500; seq 100; printf end"), cwd=tmp_path)
    console, _, rest = done.stderr.partition(b"mpiwhy: held back ")
    shown = sum(line.startswith(b"warning") for line in console.splitlines())
    assert SHOWN <= shown < 200
    assert rest.startswith(f"{1500 - shown:,} repeated lines".encode())
    assert done.stdout.split() == [*(b"%d" % n for n in range(1, 101)), b"end"]
    (full,) = tmp_path.glob(".mpiwhy/*/*.log")
    assert full.read_bytes().count(b"the queue full\n") == 1500


def test_nothing_is_held_back_that_cannot_be_kept(tmp_path):
    (tmp_path / ".mpiwhy").touch()
    done = execute(shell(MODES[1], f"{FLOOD} 500"), cwd=tmp_path)
    assert done.stderr.count(b"found the queue full\n") == 500
    assert b"all output is shown again" in done.stderr


@pytest.mark.parametrize("mode", MODES)
def test_a_prompt_appears_on_a_terminal(mode, tmp_path):
    with terminal(environment(), tmp_path) as console:
        console.type(f"{MPIWHY} {mode} sh -c 'test -t 1 && printf name?; read a; echo hi $a'\n")
        console.expect(b"name?")
        console.type("you\n")
        assert console.expect(b"mpiwhy: ").startswith(b"hi you\r\n")


def test_a_closed_console_gives_the_job_its_sigpipe(tmp_path):
    with started(shell(MODES[0], "exec yes"), cwd=tmp_path, **PIPES) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert process.wait(30) == -signal.SIGPIPE


def test_a_full_console_does_not_stop_the_job(tmp_path):
    with open("/dev/full", "wb") as full:
        done = execute(shell(MODES[0], "seq 100000; exit 5"), cwd=tmp_path, stdout=full)
    assert done.returncode == 5


def test_a_blocked_stdout_does_not_hold_up_stderr(tmp_path):
    script = "seq 300000 & sleep 0.3; echo alive >&2; wait"
    with started(shell(MODES[0], script), cwd=tmp_path, **PIPES) as process:
        assert process.stderr.readline() == b"alive\n"
        assert len(process.communicate(timeout=30)[0].split()) == 300_000


@pytest.mark.parametrize("mode", MODES)
def test_a_child_left_behind_neither_holds_mpiwhy_nor_loses_its_output(mode, tmp_path):
    script = "exec 3<&0; (read a <&3; echo late) & echo early"
    with started(shell(mode, script), cwd=tmp_path, **PIPES) as process:
        assert process.wait(30) == 0
        assert process.communicate(b"\n", timeout=30)[0] == b"early\nlate\n"


def test_the_job_survives_the_death_of_mpiwhy(tmp_path):
    with started(shell(MODES[0], "echo up; read a; echo on"), cwd=tmp_path, **PIPES) as process:
        process.stdout.readline()
        os.kill(process.pid, signal.SIGKILL)
        process.wait(30)
        assert process.communicate(b"\n", timeout=30)[0] == b"on\n"


def test_a_closed_stream_stays_closed(tmp_path):
    script = "test -e /proc/$$/fd/1 || echo closed >&2"
    done = execute(["sh", "-c", 'exec "$@" >&-', "sh", *shell(MODES[0], script)], cwd=tmp_path)
    assert done.stderr.startswith(b"closed\nmpiwhy: ")


def test_a_fault_in_the_folder_is_reported_and_harms_nothing(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from mpiwhy.logs.folder import Folder\nFolder.feed = None\n"
    )
    env = environment(changes={"PYTHONPATH": str(tmp_path)})
    done = execute(shell(MODES[0], "seq 50000"), cwd=tmp_path, env=env)
    assert (done.returncode, len(done.stdout.split())) == (0, 50_000)
    assert b"could not be folded" in done.stderr
