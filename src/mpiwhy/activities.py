"""What a rank does in the run phase, as the probe tells it apart. The values are stored."""

from enum import IntEnum, IntFlag
from math import log2


class Activity(IntEnum):
    """In the order in which the probe numbers them."""

    WORKING = 0  # between two timed calls
    IN_MPI = 1
    IN_MPI_IO = 2
    IN_IO = 3
    FORMATTING = 4
    SLEEPING = 5
    PICKLING = 6
    UNKNOWN = 7


class SiteFlag(IntFlag):
    TAKES_ANY = 1  # it received from MPI_ANY_SOURCE
    SPANS_ALL = 2  # its communicator had every rank of the job
    CROSSES_GROUPS = 4  # it had an intercommunicator


# The timed calls that are not MPI's. Each stands for a family of functions.
REQUESTS = ("read", "write", "open", "close", "sync", "lock")
FORMAT, SLEEP, PICKLE = "format", "sleep", "pickle"
_ACTIVITIES = {
    **dict.fromkeys(REQUESTS, Activity.IN_IO),
    FORMAT: Activity.FORMATTING,
    SLEEP: Activity.SLEEPING,
    PICKLE: Activity.PICKLING,
}

# How much longer a call or a gap lasted after an instant is one byte: eight steps to a doubling.
LEFT_UNIT_NS = 64
LEFT_BRIEF = 0  # among calls that came too fast to be timed
LEFT_NAPPING = 254  # asleep between two polls of a loop
LEFT_OPEN = 255  # in a loop of polls, or it never ended


def activity_of(call: str) -> Activity:
    if call.startswith("MPI_"):
        return Activity.IN_MPI_IO if call.startswith("MPI_File_") else Activity.IN_MPI
    return _ACTIVITIES.get(call, Activity.UNKNOWN)


def left_code(seconds: float) -> int:
    steps = 8 * log2(max(1.0, seconds * 1e9 / LEFT_UNIT_NS))
    return max(LEFT_BRIEF + 1, min(int(steps), LEFT_NAPPING - 1))
