"""Gives every run of an experiment the input that mpiwhy was given, or refuses it."""

import fcntl
import os
import re
import select
import stat
import subprocess
import sys
import termios
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from mpiwhy.errors import UserError
from mpiwhy.linux import procfs

LARGEST_COPY = 64 << 20
PRODUCER_PATIENCE_S = 3.0
_NAMED_DESCRIPTOR = re.compile(r"(?:/dev/fd/|/proc/self/fd/|[<>]&)(\d{1,9})\b")
_SAVE_IT = "Save the input to a file, and end the command with `< FILE`; or with `< /dev/null`."
_NAME_A_FILE = "Save its content to a file, and name that file in the command."


class UnequalInput(UserError):
    """The runs cannot all have the same input."""


def _version(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns


class _Replay:
    """A regular file, from the offset at which it was handed to us."""

    def __init__(self, descriptor: int, offset: int, name: str | None = None) -> None:
        """With a `name`, it is known to be input, and must not change."""
        self._descriptor, self._offset, self._name = descriptor, offset, name
        self._version = _version(descriptor)

    def rewind(self) -> None:
        if self._name and _version(self._descriptor) != self._version:
            problem = f"The file behind {self._name} has changed since the first run."
            raise UnequalInput(problem, "Give the job a copy that nothing writes to.")
        os.lseek(self._descriptor, self._offset, os.SEEK_SET)


def _is_readable(pipe: int, patience_s: float = 0.0) -> bool:
    """Whether it has data, or has ended."""
    return bool(select.select([pipe], [], [], patience_s)[0])


def _has_data(pipe: int) -> bool:
    try:
        return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder) > 0
    except OSError:  # a socket that listens
        return False


@dataclass
class JobInput:
    """By default, none."""

    stdin: int = subprocess.DEVNULL
    other_descriptors: list[int] = field(default_factory=list)
    in_words: str = "no input"
    replays: list[_Replay] = field(default_factory=list)
    idle_pipe: int | None = None  # our stdin, on which nothing has come so far
    holder: int | None = None  # keeps the runs' stdin from ending before ours does

    def check(self) -> None:
        """Call it now and then while a run lasts."""
        if self.idle_pipe is None or not _is_readable(self.idle_pipe):
            return
        if _has_data(self.idle_pipe):
            problem = "Input has come through a pipe, and it cannot be given to every run."
            raise UnequalInput(problem, _SAVE_IT)
        if self.holder is not None:
            os.close(self.holder)
        self.idle_pipe = self.holder = None

    def rewind(self) -> None:
        """Before each run."""
        self.check()
        for replay in self.replays:
            replay.rewind()


def _access(descriptor: int) -> int:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE


def _is_inherited(descriptor: int) -> bool:
    """What Python has opened is not inheritable."""
    try:
        return os.get_inheritable(descriptor)
    except OSError:
        return False


def _is_read_once(mode: int) -> bool:
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def _from_a_file() -> JobInput:
    """A copy, since a job may write its result over its input."""
    offset, descriptor = os.lseek(0, 0, os.SEEK_CUR), 0
    if os.fstat(0).st_size <= LARGEST_COPY:
        with open(os.memfd_create("input"), "wb") as copy:
            while copy.tell() <= LARGEST_COPY and (block := os.pread(0, 1 << 20, copy.tell())):
                copy.write(block)
            with suppress(OSError):  # without /proc, the file itself serves
                descriptor = os.open(f"/proc/self/fd/{copy.fileno()}", os.O_RDONLY)
    replay = _Replay(descriptor, offset, "standard input")
    return JobInput(stdin=descriptor, in_words="the same input each time", replays=[replay])


def _is_output_of_a_program() -> bool:
    """As in a shell's pipeline. A CI runner or `subprocess` holds its end under another number."""
    pipe = f"pipe:[{os.fstat(0).st_ino}]"
    for pid in procfs.listing("/proc"):
        with suppress(OSError):
            if os.readlink(f"/proc/{pid}/fd/1") == pipe:
                return True
    return False


def _from_a_pipe(say: Callable[[str], None]) -> JobInput:
    if is_awaited := not _is_readable(0) and _is_output_of_a_program():
        say("Waiting to see whether the program in front of the pipe writes any input.")
        _is_readable(0, PRODUCER_PATIENCE_S)
    if _has_data(0):
        problem = "The input comes through a pipe, so only one of the runs could have it."
        raise UnequalInput(problem, _SAVE_IT)
    if is_awaited:  # a job that reads must wait as it would alone, and not go on with nothing
        reader, writer = os.pipe()
        return JobInput(stdin=reader, idle_pipe=0, holder=writer)
    return JobInput(idle_pipe=0)


def _from_stdin(is_named: bool, say: Callable[[str], None]) -> JobInput:
    if not _is_inherited(0) or _access(0) == os.O_WRONLY:
        return JobInput()
    if os.isatty(0):
        if is_named:
            raise UnequalInput("The command reads the terminal, and runs have none.", _SAVE_IT)
        return JobInput()
    mode = os.fstat(0).st_mode
    if _is_read_once(mode):
        return _from_a_pipe(say)
    if stat.S_ISREG(mode):
        return _from_a_file()
    replays = [_Replay(0, os.lseek(0, 0, os.SEEK_CUR))] if stat.S_ISBLK(mode) else []
    return JobInput(stdin=0, replays=replays)  # a device, such as /dev/null


def _add_descriptor(job_input: JobInput, descriptor: int, is_named: bool) -> None:
    """One that no word names may be a script's input, but also a lock or make's job server."""
    mode, name = os.fstat(descriptor).st_mode, f"/dev/fd/{descriptor}"
    is_input = _access(descriptor) != os.O_WRONLY
    if is_named and is_input and _is_read_once(mode):
        problem = f"{name} is a pipe, so only one of the runs could read it."
        raise UnequalInput(problem, _NAME_A_FILE)
    is_replayed = _access(descriptor) == os.O_RDONLY and stat.S_ISREG(mode)
    if is_replayed:
        offset = os.lseek(descriptor, 0, os.SEEK_CUR)
        job_input.replays.append(_Replay(descriptor, offset, name if is_named else None))
    if is_replayed or is_named:
        job_input.other_descriptors.append(descriptor)


def _refuse_named_pipes(words: Sequence[str]) -> None:
    for name in {*words, *re.split(r"""[\s=<>;|&()'"]+""", " ".join(words))}:
        with suppress(OSError, ValueError):
            if not name.startswith(("/dev/", "/proc/")) and stat.S_ISFIFO(os.stat(name).st_mode):
                problem = f"{name} is a named pipe, so only one of the runs could use it."
                raise UnequalInput(problem, _NAME_A_FILE)


def take_input(words: Sequence[str], say: Callable[[str], None]) -> JobInput:
    """Before the first run. `words` are those of all the commands that will be run."""
    line = " ".join(words)
    named = set(map(int, _NAMED_DESCRIPTOR.findall(line)))
    _refuse_named_pipes(words)
    held = {*named, *procfs.listing("/proc/self/fd")}
    job_input = _from_stdin(0 in named or "/dev/stdin" in line, say)
    for descriptor in sorted(filter(_is_inherited, held - {0, 1, 2})):
        _add_descriptor(job_input, descriptor, descriptor in named)
    return job_input
