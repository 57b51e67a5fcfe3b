"""What a rank waits for as it starts and ends: fences, sleeps and name lookups."""

from msgspec import Struct

from mpiwhy.recording.records.run import Real


class Wait(Struct, array_like=True, gc=False):
    """A PMIx fence or PMI barrier, or all the sleeps or name lookups of one place in one phase."""

    kind: str
    phase: str
    at: Real
    seconds: Real | None  # None until it completes
    count: int
    collects: bool
    detail: str  # the name that was looked up
    trace: int


class Waits(Struct):
    """A later one replaces an earlier one."""

    process: int
    fences: dict[str, int] | None  # by phase; None if they cannot be seen
    waits: list[Wait]
