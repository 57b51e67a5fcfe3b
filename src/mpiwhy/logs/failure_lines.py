"""Finds the line of a log that best shows that its job failed."""

import re
from typing import NamedTuple

from mpiwhy.libraries.failure_messages import (
    BEFORE_A_HARMLESS_TRACEBACK,
    CAUSES_FIRST,
    EXCEPTION,
    FAILURE_MESSAGES,
    FailureMessage,
)
from mpiwhy.logs.fields import without_label
from mpiwhy.logs.labels import DATE_AND_TIME
from mpiwhy.logs.lines import BlockBuffer

_MOST_LINE_BYTES = 500
_ORDER = {failure: at for at, row in enumerate(CAUSES_FIRST) for failure in row}
# Without these, a large log has few different lines in which to look for the marks.
_FIGURES = b"0123456789abcdef.+- "
_MARKS = {each: each.mark.encode().translate(None, _FIGURES) for each in FAILURE_MESSAGES}
_STAMP_OR_QUOTE = re.compile(rb"^[\s>]*(?:\[?%b\]? )?" % DATE_AND_TIME)


class FailureLine(NamedTuple):
    failure: str  # follows "the job"
    text: str


def _bare(line: bytes) -> str:
    return without_label(_STAMP_OR_QUOTE.sub(b"", line[:_MOST_LINE_BYTES])).decode(errors="replace")


class FailureFinder:
    def __init__(self) -> None:
        self._blocks = BlockBuffer()
        self._found: FailureLine | None = None
        self._last_line = b""

    def feed(self, data: bytes) -> None:
        if block := self._blocks.add(data):
            self._search(block)

    def finish(self) -> FailureLine | None:
        self._search(self._blocks.rest())
        return self._found

    def _search(self, block: bytes) -> None:
        order = _ORDER[self._found.failure] if self._found else len(CAUSES_FIRST)
        kinds = b"\n".join(set(block.translate(None, _FIGURES).split(b"\n")))
        likely = [m for m, mark in _MARKS.items() if _ORDER[m.failure] < order and mark in kinds]
        likely = [message for message in likely if message.mark.encode() in block]
        lines = [*filter(None, block.split(b"\n"))] if likely else []
        hits = [
            (_ORDER[message.failure], at, message.failure)
            for message in likely
            if (at := self._first_of(message, lines)) is not None
        ]
        if hits:
            _, at, failure = min(hits, key=lambda hit: hit[:2])
            text = lines[at][:_MOST_LINE_BYTES].strip().decode(errors="replace")
            self._found = FailureLine(failure, text)
        self._last_line = block.rstrip().rpartition(b"\n")[2]

    def _first_of(self, message: FailureMessage, lines: list[bytes]) -> int | None:
        mark, pattern = message.mark.encode(), re.compile(message.pattern)
        for at, line in enumerate(lines):
            if mark in line and pattern.search(_bare(line)):
                before = _bare(lines[at - 1] if at else self._last_line)
                is_harmless = before.startswith(BEFORE_A_HARMLESS_TRACEBACK)
                if not (message.failure == EXCEPTION and is_harmless):
                    return at
        return None
