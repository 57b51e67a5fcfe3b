"""The files of a job, with what its ranks asked of each."""

from collections import defaultdict

from msgspec import Struct, field

from mpiwhy.activities import REQUESTS
from mpiwhy.analysis.time.account import Account

READ, WRITE, OPEN, CLOSE, SYNC, LOCK = range(len(REQUESTS))


class File(Struct):
    """Sums over the ranks."""

    name: str  # empty for all those that found no room
    read_bytes: int = 0
    written_bytes: int = 0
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


def files_of(account: Account) -> list[File]:
    """The slowest first. Formatting, and the work of I/O libraries, is not in their time."""
    files: dict[str, File] = {}
    for rank, all_timed, spending in zip(
        account.ranks, account.all_timed, account.spendings, strict=True
    ):
        if not (uses := [use for timed in all_timed for use in timed.record.files]):
            continue
        # Requests that came too fast to be timed share what is left of the rank's time in I/O.
        all_s = spending.io + spending.mpi_io - spending.formatting - spending.in_io_libraries
        left_s = max(0.0, all_s - sum(sum(use.seconds) for use in uses))
        each_s = left_s / max(sum(use.untimed for use in uses), 1)
        for use in uses:
            file = files.get(use.name) or files.setdefault(use.name, File(use.name))
            file.read_bytes += use.read_bytes
            file.written_bytes += use.written_bytes
            untimed_s = each_s * use.untimed / max(sum(use.requests), 1)
            for kind, count in enumerate(use.requests):
                if count:
                    file.requests[kind] += count
                    file.seconds[kind] += use.seconds[kind] + untimed_s * count
            file.rank_s[rank.number] += sum(use.seconds) + each_s * use.untimed
    return sorted(files.values(), key=lambda file: (-file.all_s, file.name))
