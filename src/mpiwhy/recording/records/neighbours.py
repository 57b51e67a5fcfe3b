"""Other processes that use the node's CPUs."""

from msgspec import Struct

from mpiwhy.recording.records.run import Real


class Neighbour(Struct):
    pid: int
    name: str
    cpu_s: Real
    cpu: int
    cpus: str
    is_rank: bool


class Neighbours(Struct):
    """The busiest other processes between two times."""

    since: Real
    at: Real
    processes: list[Neighbour]
