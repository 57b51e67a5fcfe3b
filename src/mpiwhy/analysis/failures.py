"""The rank that failed first, in a job whose other ranks waited for it."""

import signal
from math import inf

from msgspec import Struct

from mpiwhy.analysis import thresholds
from mpiwhy.analysis.hangs import Hang
from mpiwhy.model.run import Job, Rank, Run

ABORT = "MPI_Abort"
FINALIZES = ("MPI_Finalize", "MPI_Session_finalize")
_FROM_OUTSIDE = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL, signal.SIGPIPE)


class Failure(Struct, kw_only=True):
    rank: Rank
    with_it: list[Rank]  # all that left in the same way, itself included
    others: list[Rank]
    signal: int | None
    hang: Hang | None = None  # None if the launcher ended the job
    also_suspect: list[Rank] = []  # may have gone first instead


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
    return code if len(run.jobs) == 1 and signal.SIGQUIT < code < signal.SIGRTMIN else None


def _in_a_hang(hang: Hang) -> Failure | None:
    finalizing = [r for r in hang.waiting if r.latest.status.call in FINALIZES]
    others = list(set(hang.waiting) - set(finalizing))
    died = [rank for rank in hang.gone if not rank.latest.timestamps.finalize_left]
    began = min(rank.waiting_since or inf for rank in hang.waiting) - thresholds.FINISHED_EARLIER_S
    jobs = {rank.job for rank in others}
    finished = [rank for rank in hang.gone if rank.job in jobs or (rank.gone_at or 0) > began]
    early = died or (finished + finalizing if others else [])
    if not early:
        return None
    first = min(early, key=lambda r: r.timestamps.finalize_entered or r.gone_at or hang.until)
    has_left = set(early)
    waiting = [rank for rank in hang.waiting if rank not in has_left]
    killed_by = first.latest.status.exit_signal
    return Failure(rank=first, with_it=early, others=waiting, signal=killed_by, hang=hang)


def _first_to_go(run: Run, ends: dict[Rank, float]) -> tuple[Rank, int | None] | None:
    """And its signal. The launcher can end the others before the one that failed has gone."""
    torn_down = min(ends.values()) + thresholds.TEARDOWN_S
    early = sorted((rank for rank in ends if ends[rank] < torn_down), key=ends.__getitem__)
    passed_on, first = _passed_on(run), early[0].latest.status
    culprits = sorted(filter(_failed_by_itself, early), key=lambda r: r.latest.status.call != ABORT)
    # SIGTERM for all at once came from outside.
    is_alone = passed_on == signal.SIGKILL or len(early) == 1
    if first.exit_signal and first.exit_signal == passed_on and is_alone and not culprits:
        return early[0], passed_on
    if culprits:
        return culprits[0], culprits[0].latest.status.exit_signal
    # Before Linux 6.15, a status is lost to us once the parent has taken it.
    unknown = [
        r for r in early if r.latest.status.exit_status is None and not r.latest.status.exit_signal
    ]
    if unknown and passed_on and (is_alone or passed_on not in _FROM_OUTSIDE):
        return min(unknown, key=lambda rank: bool(rank.latest.status.call)), passed_on
    return None


def _memory_rivals(victim: Rank) -> list[Rank]:
    return [r for r in victim.job.ranks if r.node is victim.node and r.latest.may_be_out_of_memory]


def _also_suspect(first: Rank, killed_by: int | None, ends: dict[Rank, float]) -> list[Rank]:
    """Hydra ends the others with SIGKILL too, so only the order tells them apart."""
    if first.latest.status.out_of_memory:
        return _memory_rivals(first)
    if killed_by != signal.SIGKILL or _failed_by_itself(first):
        return []
    until = ends[first] + thresholds.SIMULTANEOUS_END_S
    close = (rank for rank in ends if rank is not first and ends[rank] < until)
    return [r for r in close if r.latest.status.exit_signal in (None, signal.SIGKILL)]


def _at_its_end(run: Run, job: Job) -> Failure | None:
    unfinished = [r for r in job.ranks if not r.latest.timestamps.finalize_left]
    if len(unfinished) < 2 or not any(rank.uses_mpi for rank in job.ranks):
        return None
    if not (run.has_ended or job.ended or all(rank.gone_at for rank in unfinished)):
        return None
    # Those that were still dying when the launcher left come last.
    ends = {r: r.gone_at or r.seen_until for r in unfinished}
    ends = {r: at for r, at in ends.items() if r.gone_at or r.latest.status.call == ABORT}
    if not ends or not (found := _first_to_go(run, ends)):
        return None
    first, killed_by = found
    others = [rank for rank in unfinished if rank is not first]
    # All ranks that give up in the same way, as on a usage error, wait for nobody.
    was_awaited = killed_by or any(
        rank.latest.status.call != first.latest.status.call or not _failed_by_itself(rank)
        for rank in others
    )
    if not was_awaited or ends[first] >= (run.interrupted_at or inf):
        return None
    suspects = _also_suspect(first, killed_by, ends)
    return Failure(
        rank=first, with_it=[first], others=others, signal=killed_by, also_suspect=suspects
    )


def find_failures(run: Run, hangs: list[Hang]) -> list[Failure]:
    hung = {job for hang in hangs for job in hang.jobs}
    ended = (_at_its_end(run, job) for job in run.jobs if job not in hung)
    return list(filter(None, [*map(_in_a_hang, hangs), *ended]))
