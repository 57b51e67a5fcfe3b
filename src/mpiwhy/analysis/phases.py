"""How long a job spent in each phase. A phase ends when the last rank leaves it."""

from collections.abc import Callable

from mpiwhy.model.run import Job, Rank
from mpiwhy.probe import layout

PHASES = layout.PHASES


def _last(ranks: list[Rank], time_of: Callable[[Rank], float | None]) -> float | None:
    times = [time + rank.node.shift for rank in ranks if (time := time_of(rank)) is not None]
    return max(times) if times and len(times) == len(ranks) else None


def _last_to_reach(ranks: list[Rank], moment: str) -> float | None:
    return _last(ranks, lambda rank: rank.moments.get(moment))


def _length(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None else max(0.0, end - start)


def phases_s(job: Job) -> dict[str, float | None]:
    """None for a phase whose start or end was not seen, as for Init in a job without MPI."""
    if not any(rank.process.probed for rank in job.ranks):
        return dict.fromkeys(PHASES)
    ranks = [rank for rank in job.ranks if rank.uses_mpi]
    if ranks:
        launched, running = (
            _last_to_reach(ranks, "init_entered"),
            _last_to_reach(ranks, "init_left"),
        )
        finalizing = _last_to_reach(ranks, "finalize_entered")
        finalized = _last_to_reach(ranks, "finalize_left")
        ran = _last(ranks, lambda rank: rank.moments.get("finalize_entered", rank.ended))
    else:
        launched = running = _last(job.ranks, lambda rank: rank.moments.get("loaded", rank.started))
        finalizing = finalized = None
        ran = _last(job.ranks, lambda rank: rank.ended)
    return {
        "launch": _length(job.started, launched),
        "init": _length(launched, running) if ranks else None,
        "run": _length(running, ran),
        "finalize": _length(finalizing, finalized),
        "exit": _length(finalized or (None if finalizing else ran), job.ended),
    }
