"""Whether the ranks' memory was enough."""

from msgspec import Struct

from mpiwhy.recording.records.timing import Count, Seconds


class MemoryPressure(Struct, kw_only=True):
    """Of the cgroup that limits these processes, or else of their node. Counts are since the first
    of them came. A later one replaces an earlier one."""

    processes: list[int]
    is_cgroup: bool
    limit_bytes: Count
    peak_bytes: Count | None = None  # of a cgroup, with its page cache
    refaults: Count | None = None  # pages that were read again after they had been thrown out
    shortages: Count = 0  # times that the kernel had to free memory first
    stalled_s: Seconds = 0.0  # while some process of a cgroup waited for that
