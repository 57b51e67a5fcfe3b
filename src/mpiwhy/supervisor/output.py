"""The job's output during a run: read afterwards from stderr's file, or relayed as it comes.

This is imported before the job starts, so it imports little.
"""

from __future__ import annotations

import os
import stat
import time

from mpiwhy import debug

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from mpiwhy.recording.records import Gap, Log
    from mpiwhy.recording.writer import Writer

WATCH, FOLD = "watch", "fold"
PATIENCE_S = 1.0
FEWEST_BYTES = 2000  # less holds no flood, and is not worth the imports


def _stderr_position() -> int | None:
    """Where the next byte will go, if stderr is a regular file."""
    try:
        status = os.fstat(2)
        if not stat.S_ISREG(status.st_mode):
            return None
        import fcntl

        appends = fcntl.fcntl(2, fcntl.F_GETFL) & os.O_APPEND
        return status.st_size if appends else os.lseek(2, 0, os.SEEK_CUR)
    except OSError:
        return None


def fold_part(descriptor: int, start: int, end: int, patience_s: float) -> Log:
    """If time is short, its two ends are read: floods come with start-up and with shutdown."""
    from mpiwhy.logs.dedup import Deduplicator
    from mpiwhy.logs.lines import BLOCK

    folder, at, skipped, began = Deduplicator(), start, 0, time.monotonic()
    while data := os.pread(descriptor, min(BLOCK, end - at), at):
        folder.feed(data, stream=bool(skipped))
        at += len(data)
        spent_s = time.monotonic() - began
        if not skipped and spent_s > patience_s / 2:
            skipped = max(0, (end - at) - (at - start))
            at += skipped
        elif spent_s > 1.5 * patience_s:
            break
    return folder.finish("stderr", is_whole=not skipped and at == end)


class Output:
    def __init__(self, modes: list[str] | None, full_log: str) -> None:
        """Call this before the job or any thread is started."""
        self._start = None if modes else _stderr_position()
        self._relay = None
        self._obstacle: OSError | None = None
        self.pids: list[int] = []  # of the processes that this started
        if modes:
            from mpiwhy.supervisor.relay.process import Relay

            try:
                self._relay = Relay(full_log if FOLD in modes else None)
                self.pids.append(self._relay.pid)
            except OSError as error:  # the job keeps its own streams
                self._obstacle = error

    def connect(self) -> None:
        """In the job's process, before its exec."""
        if self._relay:
            self._relay.connect()

    def record(self, writer: Writer | None) -> None:
        """After the job's end, and before the report. Only the first call does anything."""
        from mpiwhy.recording.records import Gap

        record: Log | Gap | None
        try:
            record = self._finish()
        except Exception as error:
            debug.note_traceback(error)
            cause = f"it could not be folded ({error!r})"
            record = Gap("the job's output", cause, "Save it, and run `mpiwhy read FILE`.")
        if record and writer:
            writer.add(record)
            writer.close()

    def _finish(self) -> Log | Gap | None:
        from mpiwhy.recording.records import Gap

        relay, start, obstacle = self._relay, self._start, self._obstacle
        self._relay = self._start = self._obstacle = None
        if obstacle:
            cause = f"its relay did not start ({obstacle.strerror or obstacle})"
            return Gap("the job's output", cause, "Check `ulimit -u` and `ulimit -n`.")
        if relay:
            return relay.finish()
        if start is None or (end := _stderr_position()) is None:
            return None
        start = 0 if end < start else start  # the file was truncated meanwhile
        if end - start < FEWEST_BYTES:
            return None
        try:
            with open("/proc/self/fd/2", "rb") as file:  # stderr itself is open for writing only
                return fold_part(file.fileno(), start, end, PATIENCE_S)
        except PermissionError:  # another user opened it for us, and nobody asked for this
            return None
