"""A stretch of time in which threads queued for a CPU, with its cause and its cost."""

from dataclasses import dataclass
from enum import Enum, auto

from mpiwhy.analysis.intervals import Interval, Throttled
from mpiwhy.analysis.usage import Usage
from mpiwhy.model.run import Cpus, Rank

IDLE_CPU = 0.5


class Cause(Enum):
    QUOTA = auto()
    FOREIGN_LOAD = auto()
    PINNED_RANKS = auto()
    CONFINED_THREADS = auto()
    SURPLUS_THREADS = auto()
    SURPLUS_RANKS = auto()
    SIBLINGS = auto()
    UNEXPLAINED = auto()


@dataclass
class Contention:
    cause: Cause
    stretch: Interval
    usages: list[Usage]  # the busy threads that suffered
    present: list[Usage]  # all the busy threads that share `allowed`
    cpus: Cpus  # on which they queued
    allowed: Cpus
    cost_s: float
    spin_is_measured: bool = True
    busiest_rank_cpus: float = 0.0  # of useful work, where that was measured
    quota: Throttled | None = None

    @property
    def ranks(self) -> list[Rank]:
        return list(dict.fromkeys(usage.rank for usage in self.usages))
