"""One launch of the soak, and all that it left. The caller is pid 1 of namespaces of its own."""

import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tests.support.jobs import MPIWHY, descendants, environment, execute, is_alive
from tests.support.stacks import Stack

LIMIT_S = 60
LEAVING_S = 10
SHM_DEST = 0o1000
ALONE = "alone"
PREFIXES = {
    ALONE: [],
    "run": [MPIWHY, "run", "--"],
    "--cure": [MPIWHY, "run", "--cure", "--"],
    "guard": ["sh", "-ec", 'lines=$("$0" guard); eval "$lines"; exec "$@"', MPIWHY],
}
_CRASH = re.compile(r"Traceback|Internal error|could not report|agent failed|it failed: ")


class Launch(NamedTuple):
    stack: Stack
    ranks: int
    how: str
    number: int

    def words(self):
        flags = ["--oversubscribe"] * (self.stack.library == "openmpi")
        program = [self.stack.build("endings"), self.how, self.number]
        return [self.stack.launcher, *flags, "-n", self.ranks, *program]


class Outcome(NamedTuple):
    """What must be the same with and without mpiwhy."""

    crash: bool
    hang: bool
    status: int | None
    output: list[str]
    processes: int
    descriptors: tuple[list[str], int]  # the rank's at its end, and mpiwhy's sockets after it
    memory: int


def _end_processes():
    """Returns how many had not left by themselves."""
    deadline = time.monotonic() + LEAVING_S
    while (left := list(filter(is_alive, descendants(1)))) and time.monotonic() < deadline:
        time.sleep(0.02)
    for pid in left:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return len(left)


def _empty(folder):
    paths = list(Path(folder).iterdir())
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return len(paths)


def _free_shared_memory():
    """A segment that is marked for removal goes with the last thread of a dying rank."""
    rows = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines()[1:])
    segments = [number for _, number, mode, *_ in rows if not int(mode, 8) & SHM_DEST]
    for segment in segments:
        subprocess.run(["ipcrm", "-m", segment], check=False)
    return len(segments) + _empty("/dev/shm")


def _was_at_work(mode, launch, stdout, stderr):
    """A launch that mpiwhy never touched would prove nothing."""
    if mode in ("run", "--cure") and not re.search(r"mpiwhy: .* ranks? on ", stderr):
        return False
    return launch.how != "return" or f"probe {int(mode != ALONE)}" in stdout


def perform(launch, mode, scratch):
    """The outcome, and what was printed."""
    env = environment(launch.stack, {"TMPDIR": scratch})
    try:
        done = execute([*PREFIXES[mode], *launch.words()], cwd=scratch, env=env, limit_s=LIMIT_S)
    except subprocess.TimeoutExpired as late:
        done = subprocess.CompletedProcess(late.cmd, None, late.stdout or b"", late.stderr or b"")
    stdout, stderr = (each.decode(errors="replace") for each in (done.stdout, done.stderr))
    hang = done.returncode is None
    outcome = Outcome(
        bool(_CRASH.search(stderr)) or not (hang or _was_at_work(mode, launch, stdout, stderr)),
        hang,
        done.returncode,
        re.findall(r"sum \d+", stdout),
        _end_processes(),
        (
            re.findall(r"descriptors \d+", stdout),
            Path("/proc/net/unix").read_text().count("@mpiwhy"),
        ),
        _free_shared_memory(),
    )
    _empty(scratch)
    return outcome, stdout + stderr
