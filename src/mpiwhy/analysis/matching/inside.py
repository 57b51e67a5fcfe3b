"""What a blocked rank's stack shows it doing inside its MPI call."""

from functools import lru_cache
from math import inf
from typing import NamedTuple

from mpiwhy.analysis import thresholds
from mpiwhy.libraries import stack_patterns
from mpiwhy.model.run import Frames, Rank


class Inside(NamedTuple):
    # Libraries such as HDF5 finish their work inside MPI_Finalize, and a reduction's operator is
    # the program's own code.
    runs_a_callback: bool = False
    is_copying: bool = False
    is_hidden: bool = False  # a stack was asked for, and does not show the call


_NOT_ASKED, _HIDDEN = Inside(), Inside(is_hidden=True)


@lru_cache(maxsize=1024)  # most ranks have the same few stacks
def _by_stack(stack: Frames, call: str, is_recent: bool) -> Inside:
    frames = stack[: stack_patterns.outside_call(stack, call)]
    return Inside(
        runs_a_callback=not all(map(stack_patterns.is_mpi_or_system, frames)),
        is_copying=is_recent and stack_patterns.is_copying(frames),
        is_hidden=not frames,
    )


def inside_of(rank: Rank, call: str) -> Inside:
    """By the latest stack of its present wait."""
    since, found = rank.blocked_since or inf, _NOT_ASKED
    for snapshot in reversed(rank.snapshots):
        if snapshot.at >= since:
            if snapshot.native:
                is_recent = snapshot.at >= rank.seen_until - thresholds.COPYING_S
                return _by_stack(snapshot.native, call, is_recent)
            found = _HIDDEN
    return found
