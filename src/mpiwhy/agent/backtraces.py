"""Stacks, stored once for all the ranks of a node that have them."""

from collections.abc import Callable

from msgspec import Struct

from mpiwhy.recording.records import Frame, Trace


class Traces:
    def __init__(self, emit: Callable[[Struct], object]) -> None:
        self._emit = emit
        self._numbers: dict[tuple[Frame, ...], int] = {}

    def number(self, frames: tuple[Frame, ...]) -> int:
        if frames not in self._numbers:
            self._numbers[frames] = len(self._numbers)
            self._emit(Trace(self._numbers[frames], frames))
        return self._numbers[frames]
