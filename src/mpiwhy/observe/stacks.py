"""Takes a thread's stack with whichever of elfutils, gdb and pystack is installed."""

import os
import re
import shutil
import signal
import subprocess
import sys
from typing import NamedTuple

from mpiwhy.observe import procfs
from mpiwhy.recording.opening import is_stranger
from mpiwhy.recording.records import Frame

PATIENCE_S = 20.0
MOST_FRAMES = 80
_GDB_OPTIONS = (
    *("-nx", "-batch", "-iex", "set auto-load off", "-iex", "set debuginfod enabled off"),
    *("-iex", "set print frame-arguments none", "-iex", "set width 0"),
)
_ELFUTILS_FRAME = re.compile(r"^#\d+ +0x\w+ +(.*?) ?(?<= )- (.*)(?:\n +(.+?:\d+)(?::\d+)?$)?", re.M)
_GDB_FRAME = re.compile(
    r"^#\d+ +(?:0x\w+ in )?(.+?) \([^()\n]*\)(?: at (.+:\d+)| from (.+))?$", re.M
)
_PYTHON_FRAME = re.compile(r'\(Python\) File "(.*)", line (\d+), in (.+)')


class Stack(NamedTuple):
    native: tuple[Frame, ...] = ()
    python: tuple[Frame, ...] = ()
    obstacle: str = ""


def parse_elfutils(text: str) -> tuple[Frame, ...]:
    frames = _ELFUTILS_FRAME.findall(text)
    return tuple(Frame(name.partition("@")[0], file, source) for name, file, source in frames)


def parse_gdb(text: str) -> tuple[Frame, ...]:
    frames = _GDB_FRAME.findall(text[max(0, text.rfind("\n#0 ")) :])
    return tuple(Frame(name.strip("?"), file, source) for name, source, file in frames)


def parse_pystack(text: str, tid: int) -> tuple[Frame, ...]:
    threads = text.split("Traceback for thread ")
    own = next((thread for thread in threads if thread.startswith(f"{tid} ")), "")
    frames = _PYTHON_FRAME.findall(own)[::-1][:MOST_FRAMES]
    return tuple(Frame(name, "", f"{file}:{line}") for file, line, name in frames)


def _run(argv: list[str], pid: int, env: dict[str, str]) -> str:
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=env,
            timeout=PATIENCE_S,
            start_new_session=True,
            check=False,
        )
    except subprocess.TimeoutExpired:
        os.kill(pid, signal.SIGCONT)  # a tracer that is killed can leave its SIGSTOP behind
        return ""
    return procfs.text(done.stdout)


def take_stack(pid: int, tid: int, thorough: bool) -> Stack:
    """Stops that thread for a moment. Unless `thorough`, only the quickest tool is used."""
    stat = procfs.thread_stat(pid, tid)
    if not stat or stat.state not in "RS":  # a tracer would wait for it, or wake it
        return Stack(obstacle="it is blocked in the kernel or stopped" if stat else "")
    theirs = procfs.environ(pid)
    if is_stranger(procfs.owner(pid)):  # their paths must not choose what root runs
        theirs = dict(os.environ)
    path = os.pathsep.join([theirs.get("PATH", ""), os.path.dirname(sys.executable), os.defpath])
    path = os.pathsep.join(filter(os.path.isabs, path.split(os.pathsep)))
    # No more than this, so that no tool fetches debug files or loads the probe.
    env = {"LC_ALL": "C.UTF-8", "LD_LIBRARY_PATH": theirs.get("LD_LIBRARY_PATH", "")}
    elfutils, gdb, pystack = (shutil.which(t, path=path) for t in ("eu-stack", "gdb", "pystack"))
    native: tuple[Frame, ...] = ()
    python: tuple[Frame, ...] = ()
    obstacles = []
    try:
        if elfutils:
            argv = [elfutils, "-1", "-m", "-s", "-i", f"-n{MOST_FRAMES}", f"-p{tid}"]
            native = parse_elfutils(_run(argv, pid, env))
        if gdb and thorough and not native:
            argv = [gdb, *_GDB_OPTIONS, "-p", str(tid), "-ex", f"bt {MOST_FRAMES}"]
            native = parse_gdb(_run(argv, pid, env))
        is_python = any("python" in os.path.basename(file) for file in procfs.code_files(pid))
        if pystack and thorough and is_python:
            argv = [pystack, "--no-color", "remote", "--no-block", str(pid)]
            python = parse_pystack(_run(argv, pid, env), tid)
    except OSError as error:
        return Stack(obstacle=f"a stack tool failed: {error.strerror}")
    if not native:
        obstacles.append("tracing it was refused" if elfutils or gdb else "install elfutils or gdb")
    if is_python and not pystack:
        obstacles.append("install pystack for Python's frames")
    return Stack(native, python, "; ".join(obstacles))
