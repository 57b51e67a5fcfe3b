"""What mpiwhy changed in a running job."""

from msgspec import Struct

from mpiwhy.recording.records.run import Real


class Change(Struct, omit_defaults=True):
    """Something that --cure or --idle did to processes of this node."""

    kind: str  # yield, sleep, pool-sleep, spread or pair; pool-size was written by 0.1.0
    at: Real
    processes: list[int]
    is_undo: bool = False
    amount: int = 0  # nanoseconds of sleep, threads in a pool, or busy threads of a rank
    cpus_before: list[str] = []  # by process
    cpus_after: list[str] = []
    # A yield that reaches only polling loops; a size that no pool was seen to take.
    is_partial: bool = False
    settings: dict[str, str] = {}  # that would have had the same effect
