"""Stacks, and where they were taken."""

from msgspec import Struct

from mpiwhy.recording.records.run import ProcessId, Real


class Frame(Struct, array_like=True, frozen=True):
    function: str  # each of these is empty if it is not known
    file: str  # the program or the library
    source: str = ""  # file and line
    offset: int = 0


class Trace(Struct):
    """Frames, innermost first. Stored once, and named by number in the same file.
    A later one of the same number replaces it."""

    number: int
    frames: tuple[Frame, ...]


class Look(Struct, omit_defaults=True):
    """A stack snapshot of a process that takes long."""

    id: ProcessId
    at: Real
    native: int | None = None  # traces
    python: int | None = None
    obstacle: str = ""  # why a stack is missing
    unanswered: list[str] = []  # connections that it, or a launcher's child, still tries to open
    is_connected: bool | None = None  # a launcher: whether any daemon or rank has called back
