"""A fault in one of the agent's collectors costs only what that one collects."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from mpiwhy import debug
from mpiwhy.errors import OWN_FAULT
from mpiwhy.recording.records import Gap


def gap_for(what: str, error: Exception) -> Gap:
    debug.note_traceback(error)
    remedy = "Please report this, with what a run with --debug prints."
    return Gap(what, f"{OWN_FAULT} ({type(error).__name__})", remedy)


class Isolation:
    def __init__(self, emit: Callable[[Struct], object]) -> None:
        self._emit = emit
        self._lost: set[str] = set()

    @contextmanager
    def __call__(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if what not in self._lost:
                self._lost.add(what)
                self._emit(gap_for(what, error))
