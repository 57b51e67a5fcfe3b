"""A job's fences: how many a rank made, and each one across the ranks."""

from dataclasses import dataclass

from mpiwhy.libraries.stack_patterns import fence_caller, is_in_ucx
from mpiwhy.model.processes import Frames
from mpiwhy.model.run import Job, Rank
from mpiwhy.recording.records import Wait

PROTOCOLS = {"fence": "PMIx", "barrier": "PMI"}
# The phases that counts are given for, by the phase in which the probe saw the event.
COUNTED_IN = {
    "launch": "init",
    "init": "init",
    "run": "run",
    "finalize": "finalize",
    "exit": "finalize",
}
COMPARED_RANKS = 512


@dataclass
class Fence:
    phase: str
    protocol: str
    caller: str | None
    collects: bool
    is_ucx: bool
    shortest_s: float | None
    longest_s: float | None


def count_fences(job: Job) -> dict[str, int] | None:
    """The most that any rank made."""
    counts = {
        tuple(r.mpi_process.fences.items()) for r in job.ranks if r.mpi_process.fences is not None
    }
    most = dict.fromkeys(COUNTED_IN.values(), 0)
    for phase in most:
        totals = (sum(n for seen, n in each if COUNTED_IN.get(seen) == phase) for each in counts)
        most[phase] = max(totals, default=0)
    return most if counts else None


def fences_in(rank: Rank) -> list[tuple[Wait, Frames]]:
    return [each for each in rank.mpi_process.waits if each[0].kind in PROTOCOLS]


def fences_of(job: Job) -> list[Fence]:
    """In the order in which they were made."""
    ranks = job.ranks[:: -(-len(job.ranks) // COMPARED_RANKS)]
    by_place: dict[tuple[str, int], list[tuple[Wait, Frames]]] = {}
    for fences in sorted(map(fences_in, ranks), key=len, reverse=True):
        made: dict[str, int] = {}
        for wait, frames in fences:
            made[wait.phase] = made.get(wait.phase, 0) + 1
            by_place.setdefault((wait.phase, made[wait.phase]), []).append((wait, frames))
    found = []
    for (phase, _), alike in by_place.items():
        (wait, frames), times = alike[0], [each.seconds for each, _ in alike if each.seconds]
        found.append(
            Fence(
                COUNTED_IN.get(phase, phase),
                PROTOCOLS[wait.kind],
                fence_caller(frames),
                any(each.collects for each, _ in alike),
                is_in_ucx(frames),
                min(times, default=None),
                max(times) if len(times) == len(alike) else None,
            )
        )
    return found
