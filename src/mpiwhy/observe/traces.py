"""Stacks, stored once for all the ranks of a node that have them."""

from collections.abc import Callable

from msgspec import Struct

from mpiwhy.observe import elf, procfs
from mpiwhy.recording.records import Frame, Trace


def frame_in(path: str, address: int) -> Frame:
    """For a return address, which may lie just past the function that made the call."""
    return Frame(elf.symbol_at(path, address - 1), path, "", address)


def frame_of(pid: int, address: int) -> Frame:
    for start, end, offset, path in procfs.code_mappings(pid):
        if start <= address < end:
            return frame_in(path, elf.address_of(path, address - start + offset))
    return Frame("", "")


class Traces:
    def __init__(self, emit: Callable[[Struct], object]) -> None:
        self._emit = emit
        self._numbers: dict[tuple[Frame, ...], int] = {}

    def number(self, frames: tuple[Frame, ...]) -> int:
        if frames not in self._numbers:
            self._numbers[frames] = len(self._numbers)
            self._emit(Trace(self._numbers[frames], frames))
        return self._numbers[frames]
