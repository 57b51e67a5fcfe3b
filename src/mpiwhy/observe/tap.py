"""What the relay does with the output besides copying it. No fault here stops the copying."""

from __future__ import annotations

import os
import threading
from functools import cached_property

from mpiwhy.recording.opening import open_in

TYPE_CHECKING = False  # the folder is imported when the first output has been passed on
if TYPE_CHECKING:
    from mpiwhy.logs.folder import Folder
    from mpiwhy.logs.repeats import Repeats


class Tap:
    def __init__(self, full_log: str | None) -> None:
        self.holds_back = full_log is not None
        self._path = full_log or ""
        self._lock = threading.Lock()
        self._fault: str | None = None
        self._held = 0

    @cached_property
    def _folder(self) -> Folder:
        from mpiwhy.logs.folder import Folder

        return Folder()

    @cached_property
    def _repeats(self) -> Repeats:
        from mpiwhy.logs.repeats import Repeats

        return Repeats()

    @cached_property
    def _full_log(self) -> int:
        return open_in(*os.path.split(self._path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700)

    def fold(self, data: bytes, stream: int) -> None:
        with self._lock:
            try:
                if not self._fault:
                    self._folder.feed(data, stream)
            except Exception as error:
                self._fault = repr(error)

    def sift(self, data: bytes, is_inside_a_line: bool) -> tuple[bytes, list[str]]:
        """What to show, and what to say about it. Nothing is held back that was not stored."""
        with self._lock:
            try:
                return self._sift(data, is_inside_a_line) if self.holds_back else (data, [])
            except Exception as error:
                self.holds_back = False
                reason = error.strerror if isinstance(error, OSError) else repr(error)
                return data, [f"the full log ends here ({reason}), so all output is shown again"]

    def _sift(self, data: bytes, is_inside_a_line: bool) -> tuple[bytes, list[str]]:
        from mpiwhy.wording import printable, shorten

        unsaved = data
        while unsaved:
            unsaved = unsaved[os.write(self._full_log, unsaved) :]
        start = data.find(b"\n") + 1 if is_inside_a_line else 0
        end = data.rfind(b"\n") + 1
        shown, messages = self._repeats.sift(data[start:end])
        self._held = self._repeats.held
        notices = [f"holding back repeats of: {printable(shorten(m, 70))}" for m in messages]
        return data[:start] + shown + data[end:], notices

    def closing_notices(self) -> list[str]:
        from mpiwhy.wording import count, printable

        held = f"held back {count(self._held, 'repeated line')}"
        return [f"{held}; the full log is {printable(self._path)}"] if self._held else []

    def folded(self) -> bytes:
        """The log, or why there is none, for the process that started the relay."""
        from msgspec.msgpack import encode

        try:
            return encode(self._fault or self._folder.finish("stdout and stderr"))
        except Exception as error:
            return encode(repr(error))
