"""The relay's process: copies each stream to its console, in a thread of its own, so that a slow
console holds up only the stream that it would hold up without mpiwhy."""

from __future__ import annotations

import fcntl
import gc
import os
import select
import signal
import sys
import threading

from mpiwhy import debug
from mpiwhy.supervisor.relay import channel
from mpiwhy.supervisor.relay.channel import Channel, ready, write
from mpiwhy.supervisor.start import on_first_use

TYPE_CHECKING = False  # the job waits for this module
if TYPE_CHECKING:
    from collections.abc import Callable

    from mpiwhy.supervisor.relay.filter import Filter

REST_OF_LINE_MS, MOST_PIECES_OF_A_LINE = 20, 4
LIFELINE = 5
# A line on the lifeline dismisses it. A successor that is killed in its turn is replaced.
_SCRIPT = f"""
read -r line <&{LIFELINE} && exit
until "$RELAY_PYTHON" -I -S "$RELAY_SCRIPT"; do
    [ $? = 137 ] || exec cat {channel.CAUGHT_UP}>&-
done
"""


class _Standby:
    """Keeps a channel open, and copies it if the relay is killed. It waits as a shell, which costs
    next to nothing. So it also outlives a kill of all that is named mpiwhy or python, and is not
    what the kernel picks when memory runs out."""

    def __init__(self, copied: Channel) -> None:
        """The relay can do without one, so this never fails."""
        self._pid, self._lifeline = 0, -1
        try:
            self._start(copied)
        except OSError:
            pass

    def _start(self, copied: Channel) -> None:
        listener, self._lifeline = os.pipe()
        given = {
            0: copied.source,
            1: copied.console,
            channel.JOB_ENDED: copied.job_ended,
            channel.CAUGHT_UP: copied.caught_up,
            LIFELINE: listener,
        }
        # Out of the way of the numbers that they are about to take.
        copies = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, LIFELINE + 1) for fd in given.values()]
        moves = [(os.POSIX_SPAWN_DUP2, fd, n) for fd, n in zip(copies, given, strict=True)]
        no_stderr = (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)
        env = {**os.environ, "RELAY_PYTHON": sys.executable, "RELAY_SCRIPT": channel.__file__}
        try:
            self._pid = os.posix_spawn(
                "/bin/sh",
                ["sh", "-c", _SCRIPT],
                env,
                file_actions=[*moves, no_stderr],
                setsigdef=[signal.SIGCHLD],
            )
        finally:
            for descriptor in (listener, *copies):
                os.close(descriptor)

    def dismiss(self) -> None:
        """Returns when it has let go of the channel."""
        try:
            if self._pid:
                os.write(self._lifeline, b"\n")
                os.waitpid(self._pid, 0)
        except OSError:
            pass  # it was killed, or has been reaped

    def take_over(self) -> None:
        if self._pid:
            os.close(self._lifeline)


class _Copier(Channel):
    def __init__(
        self,
        ends: tuple[int, int, int],
        job_ended: int,
        get_filter: Callable[[], Filter],
        folds: bool,
    ) -> None:
        source, console, caught_up = ends
        super().__init__(source, console, job_ended, caught_up)
        self._filter, self._folds = get_filter, folds
        self._is_inside_a_line = False
        self._standby = _Standby(self)
        self.has_caught_up = threading.Event()

    def note_caught_up(self) -> None:
        super().note_caught_up()
        self.has_caught_up.set()

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:
            debug.note_traceback(error)
            self._standby.take_over()
        else:
            self._standby.dismiss()
        finally:
            os.close(self.source)  # a job that writes on gets the SIGPIPE that it would have got
            os.close(self.caught_up)
            self.has_caught_up.set()

    def _read_to_the_end_of_a_line(self) -> bytes:
        """A line that comes in pieces can be held back only if they are judged together."""
        data = self.read()
        try:
            for _ in range(MOST_PIECES_OF_A_LINE):
                if data.endswith(b"\n") or not ready(self.source, select.POLLIN, REST_OF_LINE_MS):
                    break
                data += self.read()
        except EOFError:
            pass  # the next read finds it again
        return data

    def copy(self) -> int:
        if self._folds and self._filter().holds_back:
            data = self._read_to_the_end_of_a_line()
            shown, notices = self._filter().to_show(data, self.console, self._is_inside_a_line)
            whole_lines, newline, rest = shown.rpartition(b"\n")
            self._is_inside_a_line = not data.endswith(b"\n")
            write(self.console, whole_lines + newline)
            _say(notices)
            write(self.console, rest)
        else:
            data = self.read()
            write(self.console, data)
        self._filter().count(data, self.console)
        return len(data)


def _say(notices: list[str]) -> None:
    try:
        write(2, "".join(f"mpiwhy: {each}\n" for each in notices).encode(errors="replace"))
    except BrokenPipeError:
        pass


def _new_filter(full_log: str | None) -> Filter:
    from mpiwhy.supervisor.relay.filter import Filter  # slow, so it waits for the first output

    return Filter(full_log)


def copy_all(
    channels: list[tuple[int, int, int]], job_ended: int, answer: int, full_log: str | None
) -> None:
    """Each channel is a source, its console, and where to say that it has caught up. `answer` gets
    a byte now, and the summary of the output later."""
    gc.enable()
    if all(console != 2 for _, console, _ in channels):  # no file of ours may take stderr's place
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    get_filter = on_first_use(lambda: _new_filter(full_log))
    copiers = [_Copier(ends, job_ended, get_filter, folds=bool(full_log)) for ends in channels]
    threads = [threading.Thread(target=copier.run) for copier in copiers]
    for thread in threads:
        thread.start()
    os.write(answer, b"\n")
    for copier in copiers:
        copier.has_caught_up.wait()
    try:
        _say(get_filter().close())
        write(answer, get_filter().summary())
    finally:
        os.close(answer)
        for thread in threads:
            thread.join()
