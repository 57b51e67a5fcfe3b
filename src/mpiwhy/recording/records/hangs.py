"""Processes that only wait, and what could release them."""

from msgspec import Struct

from mpiwhy.recording.records.run import ProcessId, Real
from mpiwhy.recording.records.stacks import Frame


class Waiting(Struct, array_like=True):
    """Since then it finished no MPI call, computed nothing outside one, and moved no data."""

    call: str
    since: Real
    site: Frame


class Examination(Struct):
    """Before a stop: what could still release a process that waits."""

    id: ProcessId
    turn: int  # counts the watchdog's requests
    doubt: str  # completes "rank 3 ..."; empty if nothing could
