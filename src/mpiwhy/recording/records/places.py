"""Where a rank without the probe was, by its stack."""

from msgspec import Struct

from mpiwhy.recording.records.run import Real
from mpiwhy.recording.records.stacks import Blockage


class Place(Struct, omit_defaults=True):
    """At the end of `attach`. Of the rank's thread that is in MPI, or else of its main thread."""

    process: int
    seconds: Real  # for which it was watched
    native: int | None = None  # traces
    python: int | None = None
    has_stayed: bool | None = None  # in one MPI call, or off the CPU; None if that was not measured
    is_stopped: bool = False  # by a signal or a debugger
    was_copying: bool = False  # in a stack, or by its reads and writes
    others_cpu_s: Real = 0.0  # used meanwhile by the rank's other threads and processes
    blockage: Blockage | None = None  # if it has stayed outside MPI
    is_beside: bool = False  # of the main thread, where another thread in MPI speaks for the rank
