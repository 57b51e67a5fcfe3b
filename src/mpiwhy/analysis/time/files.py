"""The files of a job, with what its ranks asked of each."""

from collections import defaultdict
from collections.abc import Iterator
from heapq import nsmallest

from msgspec import Struct, field

from mpiwhy.activities import REQUESTS
from mpiwhy.analysis.time.account import Account
from mpiwhy.recording.records import FileUse

READ, WRITE, OPEN, CLOSE, SYNC, LOCK = range(len(REQUESTS))


class File(Struct):
    """Sums over the ranks."""

    name: str  # empty for all those that found no room
    read_bytes: int = 0
    written_bytes: int = 0
    as_text: int = 0  # of its requests
    requests: list[int] = field(default_factory=lambda: [0] * len(REQUESTS))
    seconds: list[float] = field(default_factory=lambda: [0.0] * len(REQUESTS))
    rank_s: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def all_s(self) -> float:
        return sum(self.seconds)

    @property
    def request_bytes(self) -> float | None:
        """The mean size of a read or a write."""
        count = self.requests[READ] + self.requests[WRITE]
        return (self.read_bytes + self.written_bytes) / count if count else None


def _uses(account: Account) -> Iterator[tuple[int, FileUse, float]]:
    """Each with its rank, and the time of its requests that came too fast to be timed."""
    for rank, all_timed, spending in zip(
        account.ranks, account.all_timed, account.spendings, strict=True
    ):
        if not (uses := [use for timed in all_timed for use in timed.record.files]):
            continue
        each_s = 0.0
        if untimed := sum([use.untimed for use in uses]):  # they share the rest of its time in I/O
            all_s = spending.io + spending.mpi_io - spending.formatting - spending.in_io_libraries
            each_s = max(0.0, all_s - sum(sum(use.seconds) for use in uses)) / untimed
        for use in uses:
            yield rank.number, use, each_s * use.untimed


def files_of(account: Account, most: int | None = None) -> list[File]:
    """The slowest first. Formatting, and the work of I/O libraries, is not in their time."""
    uses = list(_uses(account))
    less_s: defaultdict[str, float] = defaultdict(float)  # negative, to put the slowest first
    for _, use, untimed_s in uses:
        less_s[use.name] -= sum(use.seconds) + untimed_s
    slowest = nsmallest(most or len(less_s), zip(less_s.values(), less_s, strict=True))
    files = {name: File(name) for _, name in slowest}
    for rank, use, untimed_s in uses:
        if file := files.get(use.name):
            file.read_bytes += use.read_bytes
            file.written_bytes += use.written_bytes
            file.as_text += use.as_text
            each_s = untimed_s / (sum(use.requests) or 1)
            for kind, count in enumerate(use.requests):
                if count:
                    file.requests[kind] += count
                    file.seconds[kind] += use.seconds[kind] + each_s * count
            file.rank_s[rank] += sum(use.seconds) + untimed_s
    return sorted(files.values(), key=lambda file: (-file.all_s, file.name))
