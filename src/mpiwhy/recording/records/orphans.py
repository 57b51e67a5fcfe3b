"""Children that outlive their rank."""

from msgspec import Struct

from mpiwhy.recording.records.run import ProcessId


class Leftover(Struct):
    """A process that outlived its rank and still has the launcher's pipes."""

    process: int  # the rank's
    id: ProcessId
    argv: list[str]
