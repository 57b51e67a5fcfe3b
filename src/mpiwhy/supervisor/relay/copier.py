"""The relay's process: copies each stream to its console, in a thread of its own, so that a slow
console holds up only the stream that it would hold up without mpiwhy."""

import gc
import os
import select
import threading

from mpiwhy import debug
from mpiwhy.supervisor.relay.copying import Channel, ready, write
from mpiwhy.supervisor.relay.filter import Tap
from mpiwhy.supervisor.relay.standby import Standby

REST_OF_LINE_MS = 20


class _Pump(Channel):
    def __init__(self, source: int, console: int, job_ended: int, caught_up: int, tap: Tap) -> None:
        super().__init__(source, console, job_ended, caught_up)
        self._tap = tap
        self._is_inside_a_line = False
        self._standby = Standby(self)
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
            for _ in range(4):
                if data.endswith(b"\n") or not ready(self.source, select.POLLIN, REST_OF_LINE_MS):
                    break
                data += self.read()
        except EOFError:
            pass  # the next read finds it again
        return data

    def copy(self) -> int:
        if self._tap.holds_back:
            data = self._read_to_the_end_of_a_line()
            shown, notices = self._tap.sift(data, self.console, self._is_inside_a_line)
            whole_lines, newline, rest = shown.rpartition(b"\n")
            self._is_inside_a_line = not data.endswith(b"\n")
            write(self.console, whole_lines + newline)
            _say(notices)
            write(self.console, rest)
        else:
            data = self.read()
            write(self.console, data)
        self._tap.fold(data, self.console)
        return len(data)


def _say(notices: list[str]) -> None:
    try:
        write(2, "".join(f"mpiwhy: {each}\n" for each in notices).encode(errors="replace"))
    except BrokenPipeError:
        pass


def pump_all(
    channels: list[tuple[int, int, int]], job_ended: int, answer: int, full_log: str | None
) -> None:
    """Each channel is a source, its console, and where to say that it has caught up. `answer` gets
    a byte now, and the folded log later."""
    gc.enable()
    if all(console != 2 for _, console, _ in channels):  # no file of ours may take stderr's place
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    tap = Tap(full_log)
    pumps = [_Pump(source, console, job_ended, done, tap) for source, console, done in channels]
    threads = [threading.Thread(target=pump.run) for pump in pumps]
    for thread in threads:
        thread.start()
    os.write(answer, b"\n")
    for pump in pumps:
        pump.has_caught_up.wait()
    try:
        _say(tap.close())
        write(answer, tap.folded())
    finally:
        os.close(answer)
        for thread in threads:
            thread.join()
