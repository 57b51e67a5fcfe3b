"""What the probe timed in a process, with the places in the code that its numbers stand for."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from mpiwhy.recording import records
from mpiwhy.recording.records.timing import CODE_SAMPLE, SITE_NUMBER, SITE_TOTALS

Frames = tuple[records.Frame, ...]
_NO_SITE = records.CallSite(-1, "", None, 0)


class Places(Struct, eq=False):
    """Of one agent."""

    stacks: dict[int | None, Frames]
    sites: dict[int, records.CallSite]

    def sites_in(self, numbers: bytes) -> list[records.CallSite]:
        return [self.sites.get(number, _NO_SITE) for (number,) in SITE_NUMBER.iter_unpack(numbers)]


class SiteUse(NamedTuple):
    """Of one process."""

    call: str
    frames: Frames  # its function, then those that it is inlined in
    flags: int
    calls: int
    call_s: float
    gap_s: float  # before its calls


class Timed(Struct, eq=False):
    record: records.Timing
    places: Places
    scripts: list[records.ScriptSamples] = []
    clock_offset: float = 0.0  # to add to the times of the record

    @property
    def since(self) -> float:
        return self.record.since + self.clock_offset

    @property
    def until(self) -> float:
        return self.record.until + self.clock_offset

    def site_uses(self) -> list[SiteUse]:
        sites = self.places.sites_in(self.record.site_numbers)
        return [
            SiteUse(
                site.call,
                self.places.stacks.get(site.trace, ()),
                site.flags,
                calls,
                call_ns / 1e9,
                gap_ns / 1e9,
            )
            for site, (calls, call_ns, gap_ns, _, _) in zip(
                sites, SITE_TOTALS.iter_unpack(self.record.site_totals), strict=True
            )
        ]

    def code(self) -> Iterator[tuple[Frames, float, float]]:
        """Each place with its CPU time, and the part of that in which ranks of its node waited."""
        for trace, us, late_us in CODE_SAMPLE.iter_unpack(self.record.code_samples):
            yield self.places.stacks.get(trace, ()), us / 1e6, late_us / 1e6

    def script_shares(self) -> dict[Frames, float]:
        """Of its time, for each Python stack; nothing if it was not sampled."""
        shares: dict[Frames, float] = {}
        all_s = sum(spell.seconds for spell in self.scripts)
        for spell in self.scripts if all_s else ():
            weight = spell.seconds / all_s / max(sum(spell.counts.values()), 1)
            for trace, count in spell.counts.items():
                frames = self.places.stacks.get(trace, ())
                shares[frames] = shares.get(frames, 0.0) + weight * count
        return shares

    def mpi_share_between(self, start: float, end: float) -> float:
        """As far as the parts of the record tell."""
        shares, length = self.record.mpi_shares, self.until - self.since
        if not shares or length <= 0:
            return 0.0
        first, last = (len(shares) * (at - self.since) / length for at in (start, end))
        parts = shares[max(0, min(int(first), len(shares) - 1)) : max(1, int(last) + 1)]
        return sum(parts) / 255 / max(len(parts), 1)
