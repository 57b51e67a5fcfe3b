"""Whether a rank is stuck outside MPI, and since when."""

import signal
from math import inf

from mpiwhy.libraries.call_frames import is_outside_mpi
from mpiwhy.model.run import Rank, Run, StackSnapshot
from mpiwhy.recording.records import Outside

_ENDING_SIGNALS = (None, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL)


def _was_ended_by_others(rank: Rank) -> bool:
    status = rank.latest.status
    by_itself = status.exit_status is not None or status.out_of_memory
    return status.exit_signal in _ENDING_SIGNALS and not by_itself


def last_stretch(run: Run, rank: Rank) -> Outside | None:
    """The one that goes on, or during which the rank was ended from outside."""
    outside, interrupted_at = rank.latest.status.outside, run.interrupted_at
    if not outside:
        return None
    if interrupted_at and (rank.gone_at or inf) >= interrupted_at:
        # A program may answer the signal, as Python does by leaving in good order.
        return outside if outside.since < interrupted_at <= (outside.until or inf) else None
    goes_on = outside.until is None and (not rank.latest.ended or _was_ended_by_others(rank))
    return outside if goes_on else None


def _worth(snapshot: StackSnapshot) -> tuple[bool, bool, bool]:
    """A stack inside MPI may be that of another thread, which listens for messages."""
    return bool(snapshot.native), is_outside_mpi(snapshot.native), bool(snapshot.blockage)


def snapshot_outside(rank: Rank) -> StackSnapshot | None:
    """The last of its last stretch, unless the rank was gone by then and it shows nothing."""
    if not (outside := rank.latest.status.outside):
        return None
    snapshots = reversed(rank.snapshots)
    during = (s for s in snapshots if outside.since <= s.at < (outside.until or inf))
    taken = (each for each in during if each.is_stopped is None)
    return max(taken, key=_worth, default=None)
