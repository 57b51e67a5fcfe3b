"""Puts a process between the job and its console.

It is a process, in a session of its own, so that it lasts exactly as long as somebody can write
to it: the job survives the death of mpiwhy, and a child that the job leaves behind neither holds
mpiwhy nor loses its output. If it is killed itself, its standbys go on copying.
"""

from __future__ import annotations

import fcntl
import os
import signal
import termios

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from mpiwhy.recording.records import Gap, Log


def _consoles() -> list[list[int]]:
    """Streams that go to one place share a channel, which keeps their order."""
    places: dict[tuple[int, int], list[int]] = {}
    for stream in (1, 2):
        try:
            if os.get_inheritable(stream):  # else it was closed, and we have reused its number
                status = os.fstat(stream)
                places.setdefault((status.st_dev, status.st_ino), []).append(stream)
        except OSError:
            continue
    return list(places.values())


def _above_the_streams(ends: tuple[int, int]) -> tuple[int, int]:
    reader, writer = (fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 3) for end in ends)
    for end in ends:
        os.close(end)
    return reader, writer


def _channel(console: int) -> tuple[int, int]:
    """A terminal for a terminal, or the job would buffer its output and drop its colours."""
    if not os.isatty(console):
        return _above_the_streams(os.pipe())
    reader, writer = _above_the_streams(os.openpty())
    modes = termios.tcgetattr(writer)
    modes[1] &= ~termios.OPOST
    termios.tcsetattr(writer, termios.TCSANOW, modes)
    termios.tcsetwinsize(writer, termios.tcgetwinsize(console))
    return reader, writer


def _detach(kept: set[int]) -> None:
    os.setsid()
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_IGN)  # Slurm signals every process of a job
    try:
        held = set(map(int, os.listdir("/proc/self/fd")))
    except OSError:  # no /proc; those that the relay must let go of lie below its own
        held = set(range(max(kept) + 1))
    for descriptor in held - kept:
        os.closerange(descriptor, descriptor + 1)


class Relay:
    def __init__(self, full_log: str | None) -> None:
        """With `full_log`, repeats are held back from the console."""
        channels = [(streams, *_channel(streams[0])) for streams in _consoles()]
        self._writers = {stream: writer for streams, _, writer in channels for stream in streams}
        job_ended, self._job_runs = _above_the_streams(os.pipe())
        self._answer, answer = _above_the_streams(os.pipe())
        self._caught_up, pumped = [], []
        for streams, source, _ in channels:
            listener, caught_up = _above_the_streams(os.pipe())
            self._caught_up.append(listener)
            pumped.append((source, streams[-1], caught_up))
        its_own = {job_ended, answer, *(each for channel in pumped for each in channel)}
        self.pid = os.fork()
        if not self.pid:
            try:
                _detach(its_own)
                from mpiwhy.supervisor.relay.copier import pump_all

                pump_all(pumped, job_ended, answer, full_log)
            finally:
                os._exit(0)
        for descriptor in its_own - {1, 2}:
            os.close(descriptor)
        if not os.read(self._answer, 1):
            self._let_go()
            raise OSError("it ended at once")

    def _let_go(self) -> None:
        for descriptor in {*self._writers.values(), self._job_runs}:
            os.close(descriptor)

    def connect(self) -> None:
        for stream, writer in self._writers.items():
            os.dup2(writer, stream)

    def finish(self) -> Log | Gap:
        """Returns when all that the job wrote has reached the console."""
        import msgspec

        from mpiwhy.recording.records import Gap, Log

        self._let_go()
        for descriptor in self._caught_up:
            os.read(descriptor, 1)
            os.close(descriptor)
        with open(self._answer, "rb") as answer:
            data = answer.read()
        if not data:
            cause = "the relay was killed, so the rest was passed on as it came"
            remedy = "Only what the relay held at that moment can be missing from the console."
            return Gap("the job's output", cause, remedy)
        log: Log | str = msgspec.msgpack.decode(data, type=Log | str)
        if isinstance(log, str):
            raise RuntimeError(log)
        return log
