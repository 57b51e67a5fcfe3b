"""The rank that went first, in a job whose other ranks waited for it."""

import signal
from dataclasses import dataclass

from mpiwhy.model.hangs import TEARDOWN_S, Hang, gone_at
from mpiwhy.model.run import Job, Rank, Run

ABORT = "MPI_Abort"
FINALIZES = ("MPI_Finalize", "MPI_Session_finalize")
_FROM_OUTSIDE = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL, signal.SIGPIPE)


@dataclass
class Failure:
    rank: Rank
    with_it: list[Rank]  # all that left in the same way, itself included
    others: list[Rank]
    signal: int | None
    hang: Hang | None  # None if the launcher ended the job


def _failed_by_itself(rank: Rank) -> bool:
    status = rank.latest.status
    if status.out_of_memory or status.call == ABORT:
        return True
    if status.exit_signal:
        return status.exit_signal not in _FROM_OUTSIDE
    return status.exit_status is not None and not status.waiting


def _passed_on(run: Run) -> int | None:
    """The signal that the command's exit status stands for, as launchers report a rank's."""
    code = (run.exit_code or 0) & 0x7F
    return code if len(run.jobs) == 1 and 3 < code < signal.SIGRTMIN else None


def _in_a_hang(hang: Hang) -> Failure | None:
    finalizing = [r for r in hang.waiting if r.latest.status.call in FINALIZES]
    others = list(set(hang.waiting) - set(finalizing))
    died = [rank for rank in hang.gone if "finalize_left" not in rank.latest.status.moments]
    # A spawned job that has finished owes its parent nothing.
    finished = [rank for rank in hang.gone if any(rank.job is other.job for other in others)]
    early = died or (finished + finalizing if others else [])
    if not early:
        return None
    first = min(early, key=lambda r: r.moment("finalize_entered") or gone_at(r) or hang.until)
    waiting = [rank for rank in hang.waiting if rank not in set(early)]
    return Failure(first, early, waiting, first.latest.status.exit_signal, hang)


def _at_its_end(run: Run, job: Job) -> Failure | None:
    unfinished = [r for r in job.ranks if "finalize_left" not in r.latest.status.moments]
    ends = {rank: at for rank in unfinished if (at := gone_at(rank))}
    if not ends or not any(rank.uses_mpi for rank in job.ranks):
        return None
    earliest = min(ends.values())
    # The launcher can end the others before the one that failed has gone.
    early = [rank for rank, at in ends.items() if at < earliest + TEARDOWN_S]
    culprits = list(filter(_failed_by_itself, early))
    aborting = [rank for rank in culprits if rank.latest.status.call == ABORT]
    first = min(early, key=ends.__getitem__)
    status = first.latest.status
    killed_by = status.exit_signal or (_passed_on(run) if status.exit_status is None else None)
    is_reported = killed_by is not None and killed_by == _passed_on(run)
    is_alone = killed_by == signal.SIGKILL or killed_by not in _FROM_OUTSIDE or len(early) == 1
    if first not in culprits and (aborting or not (is_reported and is_alone)):
        if not culprits:
            return None
        first = min(aborting or culprits, key=ends.__getitem__)
        killed_by = first.latest.status.exit_signal
    others = [rank for rank in unfinished if rank is not first]
    was_awaited = bool(others and killed_by) or any(
        rank.latest.status.call != first.latest.status.call or not _failed_by_itself(rank)
        for rank in others
    )
    is_over = run.has_ended or len(ends) == len(unfinished)
    if not (was_awaited and is_over) or ends[first] >= (run.interrupted_at or float("inf")):
        return None
    return Failure(first, [first], others, killed_by, None)


def find_failures(run: Run, hangs: list[Hang]) -> list[Failure]:
    hung = {job for hang in hangs for job in hang.jobs}
    ended = (_at_its_end(run, job) for job in run.jobs if job not in hung)
    return list(filter(None, [*map(_in_a_hang, hangs), *ended]))
