"""What the relay does with the output besides copying it. No fault here stops the copying."""

import os
import sys
import threading
from contextlib import suppress
from functools import cached_property

from msgspec.msgpack import encode

from mpiwhy import debug
from mpiwhy.logs.dedup import Deduplicator, RepeatFilter
from mpiwhy.logs.lines import LONGEST_LINE
from mpiwhy.recording.secrets import Secrets
from mpiwhy.recording.store import open_in
from mpiwhy.wording import count, printable, shorten


class Filter:
    def __init__(self, full_log: str | None) -> None:
        """With `full_log`, repeats are held back from the console."""
        self.holds_back = full_log is not None
        self._path = full_log or ""
        self._lock = threading.Lock()
        self._deduplicator, self._repeats = Deduplicator(), RepeatFilter()
        self._fault: str | None = None
        self._unended: dict[int, bytes] = {}  # by stream; a credential may straddle two reads

    @cached_property
    def _secrets(self) -> Secrets:
        secrets = Secrets(os.environ)
        secrets.in_words(sys.argv)  # so that it knows the command's wherever the job prints them
        return secrets

    @cached_property
    def _full_log(self) -> int:
        return open_in(*os.path.split(self._path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700)

    def count(self, data: bytes, stream: int) -> None:
        with self._lock:
            try:
                if not self._fault:
                    self._deduplicator.feed(data, stream)
            except Exception as error:
                debug.note_traceback(error)
                self._fault = repr(error)

    def to_show(self, data: bytes, stream: int, is_inside_a_line: bool) -> tuple[bytes, list[str]]:
        """What to show, and what to say about it. Nothing is held back that was not stored."""
        with self._lock:
            try:
                if not self.holds_back:
                    return data, []
                self._store_whole_lines(data, stream)
                return self._without_repeats(data, is_inside_a_line)
            except Exception as error:
                debug.note_traceback(error)
                self.holds_back = False
                reason = error.strerror if isinstance(error, OSError) else repr(error)
                return data, [f"the full log ends here ({reason}), so all output is shown again"]

    def _store(self, lines: bytes) -> None:
        unsaved = self._secrets.in_output(lines)
        while unsaved:
            unsaved = unsaved[os.write(self._full_log, unsaved) :]

    def _store_whole_lines(self, data: bytes, stream: int) -> None:
        data = self._unended.pop(stream, b"") + data
        end = data.rfind(b"\n") + 1
        if len(data) - end > LONGEST_LINE:
            end = len(data)
        self._store(data[:end])
        self._unended[stream] = data[end:]

    def _without_repeats(self, data: bytes, is_inside_a_line: bool) -> tuple[bytes, list[str]]:
        start = data.find(b"\n") + 1 if is_inside_a_line else 0
        end = data.rfind(b"\n") + 1
        shown, messages = self._repeats.filter(data[start:end])
        messages = [self._secrets.in_prose(message) for message in messages]
        notices = [f"holding back repeats of: {printable(shorten(m, 70))}" for m in messages]
        return data[:start] + shown + data[end:], notices

    def close(self) -> list[str]:
        """Ends the full log, and returns what to say about it."""
        with suppress(OSError):  # the console has shown it
            for rest in self._unended.values() if self.holds_back else ():
                self._store(rest)
        held = f"held back {count(self._repeats.held, 'repeated line')}"
        return [f"{held}; the full log is {printable(self._path)}"] if self._repeats.held else []

    def summary(self) -> bytes:
        """The log, or why there is none, for the process that started the relay."""
        try:
            return encode(self._fault or self._deduplicator.finish("stdout and stderr"))
        except Exception as error:
            debug.note_traceback(error)
            return encode(repr(error))
