"""The relay's process: copies each stream to its console, in a thread of its own, so that a slow
console holds up only the stream that it would hold up without mpiwhy."""

import fcntl
import gc
import os
import select
import sys
import termios
import threading

from mpiwhy.observe.tap import Tap

CHUNK = 1 << 16
REST_OF_LINE_MS = 20
_HIDDEN_IN_A_TERMINAL = 1 << 17  # what it holds beyond the count that FIONREAD gives


def _ready(descriptors: list[int], event: int, timeout_ms: int | None = None) -> list[int]:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, event)
    return [descriptor for descriptor, _ in poller.poll(timeout_ms)]


def _write(console: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(console, data) :]
        except BlockingIOError:
            _ready([console], select.POLLOUT)
        except BrokenPipeError:
            raise
        except OSError:  # a full disk or a lost terminal ends no job
            return


class _Pump(threading.Thread):
    def __init__(self, source: int, console: int, job_ended: int, tap: Tap) -> None:
        super().__init__()
        self._source, self._console, self._job_ended, self._tap = source, console, job_ended, tap
        self._is_inside_a_line = False
        self.has_caught_up = threading.Event()

    def run(self) -> None:
        try:
            while self._job_ended not in _ready([self._source, self._job_ended], select.POLLIN):
                self._copy()
            self._catch_up()
            while True:
                _write(self._console, self._read())
        except (EOFError, BrokenPipeError):
            pass
        finally:
            os.close(self._source)  # a job that writes on gets the SIGPIPE that it would have got
            self.has_caught_up.set()

    def _catch_up(self) -> None:
        """A child that was left behind may write for ever."""
        left = int.from_bytes(fcntl.ioctl(self._source, termios.FIONREAD, bytes(4)), sys.byteorder)
        left += _HIDDEN_IN_A_TERMINAL * os.isatty(self._source)
        while left >= 0 and _ready([self._source], select.POLLIN, 0):
            left -= self._copy()
        self.has_caught_up.set()

    def _read(self) -> bytes:
        try:
            data = os.read(self._source, CHUNK)
        except OSError as error:  # how a terminal ends
            raise EOFError from error
        if not data:
            raise EOFError
        return data

    def _read_to_the_end_of_a_line(self) -> bytes:
        """A line that comes in pieces can be held back only if they are judged together."""
        data = self._read()
        try:
            for _ in range(4):
                if data.endswith(b"\n") or not _ready(
                    [self._source], select.POLLIN, REST_OF_LINE_MS
                ):
                    break
                data += self._read()
        except EOFError:
            pass  # the next read finds it again
        return data

    def _copy(self) -> int:
        if self._tap.holds_back:
            data = self._read_to_the_end_of_a_line()
            shown, notices = self._tap.sift(data, self._is_inside_a_line)
            whole_lines, newline, rest = shown.rpartition(b"\n")
            self._is_inside_a_line = not data.endswith(b"\n")
            _write(self._console, whole_lines + newline)
            _say(notices)
            _write(self._console, rest)
        else:
            data = self._read()
            _write(self._console, data)
        self._tap.fold(data, self._console)
        return len(data)


def _say(notices: list[str]) -> None:
    try:
        _write(2, "".join(f"mpiwhy: {each}\n" for each in notices).encode(errors="replace"))
    except BrokenPipeError:
        pass


def pump_all(sources: dict[int, int], job_ended: int, answer: int, full_log: str | None) -> None:
    """`sources` gives the console of each. `answer` gets a byte now, and the folded log later."""
    gc.enable()
    if 2 not in sources.values():  # so that no file of ours takes the place of stderr
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    tap = Tap(full_log)
    pumps = [_Pump(source, console, job_ended, tap) for source, console in sources.items()]
    for pump in pumps:
        pump.start()
    os.write(answer, b"\n")
    for pump in pumps:
        pump.has_caught_up.wait()
    try:
        _say(tap.closing_notices())
        _write(answer, tap.folded())
    finally:
        os.close(answer)
        for pump in pumps:
            pump.join()
