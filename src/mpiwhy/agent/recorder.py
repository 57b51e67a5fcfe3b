"""What the parts of the agent write through: records, stacks, and what could not be seen."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from msgspec import Struct

from mpiwhy import debug
from mpiwhy.errors import OWN_FAULT
from mpiwhy.recording.records import Frame, Gap, Trace


def gap_for(what: str, error: Exception) -> Gap:
    debug.note_traceback(error)
    remedy = "Please run it again with --debug, and report this with the lines that it prints."
    return Gap(what, f"{OWN_FAULT} ({type(error).__name__})", remedy)


class Recorder:
    def __init__(self, add: Callable[[Struct], int | None]) -> None:
        self.add = add  # returns the record's size, if it is written
        self._gaps: set[str] = set()
        self._traces: dict[tuple[Frame, ...], int] = {}
        self._numbers = count()

    def add_stack(self, frames: tuple[Frame, ...]) -> int:
        """Returns its number. It is stored once for all the ranks of the node that have it."""
        if frames not in self._traces:
            self._traces[frames] = self.add_new_stack(frames)
        return self._traces[frames]

    def add_new_stack(self, frames: tuple[Frame, ...]) -> int:
        number = next(self._numbers)
        self.add(Trace(number, frames))
        return number

    def add_gap(self, gap: Gap) -> None:
        """Once for each thing that was not seen."""
        if gap.what not in self._gaps:
            self._gaps.add(gap.what)
            debug.note(f"not observed: {gap.what}, as {gap.cause}")
            self.add(gap)

    def add_fault(self, what: str, error: Exception) -> None:
        if what not in self._gaps:
            self.add_gap(gap_for(what, error))

    @contextmanager
    def isolated(self, what: str) -> Iterator[None]:
        """A fault inside costs only `what`."""
        try:
            yield
        except Exception as error:
            self.add_fault(what, error)
