"""A job's fences: how many a rank made, and each one across the ranks."""

from collections import Counter
from math import ceil

from msgspec import Struct

from mpiwhy.libraries.stack_patterns import fence_caller, is_in_ucx
from mpiwhy.model.run import Job, Wait
from mpiwhy.phases import COUNTED_IN, COUNTED_PHASES

PROTOCOLS = {"fence": "PMIx", "barrier": "PMI"}  # by the kind of wait
COMPARED_RANKS = 512


class Fence(Struct, kw_only=True):
    phase: str
    protocol: str
    caller: str | None
    collects: bool
    is_ucx: bool
    shortest_s: float | None
    longest_s: float | None


def count_fences(job: Job) -> dict[str, int] | None:
    """The most that any rank made."""
    counted = (rank.mpi_process.fence_counts for rank in job.ranks)
    if not (counts := {tuple(each.items()) for each in counted if each is not None}):
        return None
    return {
        phase: max(sum(n for seen, n in each if COUNTED_IN.get(seen) == phase) for each in counts)
        for phase in COUNTED_PHASES
    }


def _across_ranks(alike: list[Wait]) -> Fence:
    first, times = alike[0], [wait.seconds for wait in alike if wait.seconds]
    return Fence(
        phase=COUNTED_IN.get(first.phase, first.phase),
        protocol=PROTOCOLS[first.kind],
        caller=fence_caller(first.frames),
        collects=any(wait.collects for wait in alike),
        is_ucx=is_in_ucx(first.frames),
        shortest_s=min(times, default=None),
        longest_s=max(times) if len(times) == len(alike) else None,
    )


def fences_of(job: Job) -> list[Fence]:
    """In the order in which they were made."""
    ranks = job.ranks[:: ceil(len(job.ranks) / COMPARED_RANKS)]
    by_place: dict[tuple[str, int], list[Wait]] = {}
    for fences in sorted((rank.fences for rank in ranks), key=len, reverse=True):
        made: Counter[str] = Counter()
        for wait in fences:
            made[wait.phase] += 1
            by_place.setdefault((wait.phase, made[wait.phase]), []).append(wait)
    return list(map(_across_ranks, by_place.values()))
