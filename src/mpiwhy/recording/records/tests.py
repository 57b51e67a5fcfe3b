"""The tests that start launches."""

from msgspec import Struct

from mpiwhy.recording.records.run import ProcessId, Real


class Named(Struct):
    """A rank or a launcher whose variables name the test that started it."""

    id: ProcessId
    name: str
    is_inferred: bool = False  # instead from its command, which CTest's files give to one test


class CtestEntry(Struct):
    """From CTest's log, to which it was added between `since` and `at`, as the test ended."""

    ctest: ProcessId
    name: str
    command: str
    seconds: Real
    since: Real
    at: Real
