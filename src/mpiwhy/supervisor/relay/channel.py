"""Copies one stream of the job to its console.

Run as a script, this is the successor of a relay that was killed. So it imports only from the
standard library.
"""

import fcntl
import os
import select
import sys
import termios

CHUNK = 1 << 16
JOB_ENDED, CAUGHT_UP = 3, 4  # the successor's descriptors
_HIDDEN_IN_A_TERMINAL = 1 << 17  # what it holds beyond the count that FIONREAD gives


def ready(descriptor: int, event: int, timeout_ms: int | None = None) -> bool:
    poller = select.poll()
    poller.register(descriptor, event)
    return bool(poller.poll(timeout_ms))


def write(console: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(console, data) :]
        except BlockingIOError:
            ready(console, select.POLLOUT)
        except BrokenPipeError:
            raise
        except OSError:  # a full disk or a lost terminal ends no job
            return


class Channel:
    def __init__(self, source: int, console: int, job_ended: int, caught_up: int) -> None:
        """`job_ended` is closed by mpiwhy, which then waits for a byte on `caught_up`."""
        self.source, self.console = source, console
        self.job_ended, self.caught_up = job_ended, caught_up
        self._poller = select.poll()
        self._poller.register(source, select.POLLIN)
        self._poller.register(job_ended, select.POLLIN)
        if os.fstat(console).st_dev == os.fstat(caught_up).st_dev:  # a pipe with no name to reopen
            self._poller.register(console, 0)  # so that the job's very next write fails, as alone

    def read(self) -> bytes:
        try:
            data = os.read(self.source, CHUNK)
        except OSError as error:  # how a terminal ends
            raise EOFError from error
        if not data:
            raise EOFError
        return data

    def copy(self) -> int:
        write(self.console, data := self.read())
        return len(data)

    def _wait(self) -> bool:
        """For more output. False once the job has ended."""
        events = dict(self._poller.poll())
        if self.console in events:
            raise BrokenPipeError
        return self.job_ended not in events

    def _catch_up(self) -> None:
        """A child that was left behind may write for ever."""
        left = int.from_bytes(fcntl.ioctl(self.source, termios.FIONREAD, bytes(4)), sys.byteorder)
        left += _HIDDEN_IN_A_TERMINAL if os.isatty(self.source) else 0
        while left >= 0 and ready(self.source, select.POLLIN, 0):
            left -= self.copy()

    def note_caught_up(self) -> None:
        try:
            os.write(self.caught_up, b"\n")
        except OSError:
            pass  # mpiwhy has gone

    def run(self) -> None:
        """Until nobody can write any more, or nobody reads."""
        try:
            while self._wait():
                self.copy()
            self._catch_up()
            self.note_caught_up()
            self._poller.unregister(self.job_ended)
            while self._wait():
                write(self.console, self.read())
        except (EOFError, BrokenPipeError):
            pass


if __name__ == "__main__":
    Channel(0, 1, JOB_ENDED, CAUGHT_UP).run()
