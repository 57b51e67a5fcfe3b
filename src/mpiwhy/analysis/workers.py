"""The worker that failed first. Its launcher then ends the others, unless they fail before that."""

import signal
from collections.abc import Container
from enum import Enum, auto
from math import inf

from msgspec import Struct

from mpiwhy.analysis import thresholds
from mpiwhy.analysis.stuck.workers import complaint_of, left_at
from mpiwhy.libraries import pytorch
from mpiwhy.libraries.pytorch import Complaint
from mpiwhy.model.run import Frames, Job, Rank, Run

_FROM_OUTSIDE = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Part(Enum):
    """That the ranks of a `FirstEnd` had in the failure."""

    FAILED = auto()
    LEFT = auto()  # with no error of their own, while the others still needed them
    GAVE_UP = auto()  # waiting for the others
    LOST_PEER = auto()  # and it is not known which


class FirstEnd(Struct):
    part: Part
    ranks: list[Rank]  # the first, and those that ended alike


def _manner(rank: Rank) -> object:
    status, ending = rank.latest.status, rank.latest.ending
    if ending and ending.exception:
        return ending.exception, ending.raised_at
    return status.out_of_memory and rank, status.exit_signal, status.exit_status


def _has_failed(rank: Rank, is_named: bool) -> bool:
    """Only the launcher can tell its own SIGTERM from another's."""
    status, ending = rank.latest.status, rank.latest.ending
    if ending and (ending.exception or ending.signal):
        return True
    if status.exit_signal:
        return is_named or status.exit_signal not in _FROM_OUTSIDE
    has_vanished = rank.gone_at and status.exit_status is None
    is_bad = status.exit_status or rank.outermost.status.exit_status
    return bool(is_bad or status.out_of_memory or (has_vanished and is_named))


def pytorch_call(frames: Frames) -> str:
    return pytorch.distributed_call([(frame.function, frame.source) for frame in frames])


def failed_call(rank: Rank) -> str:
    """The call of PyTorch in which its exception was raised."""
    return pytorch_call(rank.latest.ending.raised_at if rank.latest.ending else ())


def could_not_connect(rank: Rank) -> bool:
    return pytorch.is_a_start(failed_call(rank))


def _who_left(job: Job, bereft: list[Rank]) -> list[Rank]:
    """A rank closes its connections before it ends, so it may yet be ended with the others."""
    others = [rank for rank in job.ranks if rank not in bereft]
    soon = left_at(bereft[0]) + thresholds.SLOWEST_TEARDOWN_S
    others = [rank for rank in others if left_at(rank) < soon]
    finished = [rank for rank in others if rank.latest.status.exit_status == 0]
    is_all_seen = job.is_whole and len(others) + len(bereft) == len(job.ranks)
    is_plain = is_all_seen and len(others) == 1 and not could_not_connect(bereft[0])
    return finished or (others if is_plain else [])


def _exited_after(rank: Rank, bereft: list[Rank]) -> bool:
    """Once a rank has ended, its launcher signals the rest, whose handlers may exit or raise."""
    beside = (each for each in bereft if each.node is rank.node and each.latest.status.exit_status)
    signalled_at = min((each.latest.ended or inf for each in beside), default=inf)
    return not rank.latest.status.exit_signal and left_at(rank) > signalled_at


def first_end(run: Run, job: Job, named: Container[int]) -> FirstEnd | None:
    """`named`: the ranks that the launcher's messages blame."""
    ended_at = (run.interrupted_at or inf) - (0.0 if run.stop else thresholds.SIGNAL_LAG_S)
    early = sorted((rank for rank in job.ranks if left_at(rank) < ended_at), key=left_at)
    failed = [rank for rank in early if _has_failed(rank, rank.number in named)]
    bereft = [rank for rank in failed if complaint_of(rank) == Complaint.LOST_PEER]
    # What a rank does once it has been sent SIGTERM is no failure.
    own = [rank for rank in failed if rank not in bereft and not _exited_after(rank, bereft)]
    signalled = (rank for rank in early if rank.latest.status.exit_signal in _FROM_OUTSIDE)
    ended = (rank.latest.ended or left_at(rank) for rank in signalled)
    first_ended_at = min(ended, default=inf)
    if own and left_at(own[0]) <= first_ended_at + thresholds.TEARDOWN_S:
        if complaint_of(own[0]) == Complaint.TIMED_OUT:
            return FirstEnd(
                Part.GAVE_UP, [r for r in own if complaint_of(r) == Complaint.TIMED_OUT]
            )
        is_killed = own[0].latest.status.exit_signal in _FROM_OUTSIDE
        alike = [rank for rank in own if _manner(rank) == _manner(own[0])]
        return FirstEnd(Part.FAILED, own[:1] if is_killed else alike)
    if not bereft or first_ended_at < left_at(bereft[0]):
        return None
    left = _who_left(job, bereft)
    return FirstEnd(Part.LEFT, left) if left else FirstEnd(Part.LOST_PEER, bereft)
