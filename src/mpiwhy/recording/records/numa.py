"""Where the ranks' memory lies."""

from msgspec import Struct

from mpiwhy.recording.records.run import Real


class Memory(Struct):
    process: int
    at: Real
    kib_by_numa_node: dict[int, int]
