"""Into which calls the time went that was not spent waiting, and how large their messages were."""

from typing import NamedTuple

from mpiwhy.analysis import thresholds
from mpiwhy.analysis.time.call_sites import Site

# A receive is given only the size of its buffer, and a wait no size at all.
_SIZED_BY_THE_SENDER = ("recv", "wait", "test", "probe", "start", "win_")


class Traffic(NamedTuple):
    site: Site
    seconds: float  # of communication there, summed over the ranks
    message_bytes: float | None

    @property
    def is_large(self) -> bool:
        return (self.message_bytes or 0) >= thresholds.LARGE_MESSAGE_BYTES

    @property
    def is_packing(self) -> bool:
        return self.site.packing_s > self.seconds / 2

    @property
    def is_explained(self) -> bool:
        """By the size of its messages, or by their number."""
        each_s = self.seconds / max(self.site.calls, 1)
        return self.is_large or self.is_packing or each_s < thresholds.SLOWEST_SMALL_MESSAGE_S


def _message_bytes(site: Site, sites: list[Site]) -> float | None:
    name = site.call.lower()
    if "sendrecv" in name or not any(word in name for word in _SIZED_BY_THE_SENDER):
        return site.mean_bytes
    words = ("put", "get", "accumulate") if "win_" in name else ("send",)
    sends = [each for each in sites if any(word in each.call.lower() for word in words)]
    sends = sends or [each for each in sites if each.call.startswith("MPI_I")]
    calls = sum(each.sized_calls for each in sends)
    return sum(each.bytes for each in sends) / calls if calls else site.mean_bytes


def heaviest_traffic(sites: list[Site]) -> list[Traffic]:
    """The heaviest first."""
    calls = [s for s in sites if s.is_mpi and not s.call.startswith("MPI_File_")]
    found = sorted(calls, key=lambda site: site.waiting_s - site.call_s)[:3]
    return [Traffic(s, s.call_s - s.waiting_s, _message_bytes(s, calls)) for s in found]
