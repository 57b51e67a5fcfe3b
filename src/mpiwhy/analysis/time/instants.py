"""What every rank of a job was doing at the same instants, as one table of bytes."""

from bisect import bisect_left
from functools import cache

from mpiwhy.activities import (
    LEFT_BRIEF,
    LEFT_NAPPING,
    LEFT_OPEN,
    Activity,
    SiteFlag,
    activity_of,
    left_code,
)
from mpiwhy.analysis import thresholds
from mpiwhy.model.run import Rank
from mpiwhy.model.timing import Places, Timed
from mpiwhy.recording.records import CallSite
from mpiwhy.recording.records.timing import IN_CALL, NO_SITE

UNKNOWN = 0
# A rank that others may be waiting for:
WORKING, IN_IO, ASLEEP, PACKING = 1, 2, 3, 4
# In a call whose partners are its neighbours; any rank; any rank, on a file; or another job's.
WITH_NEIGHBOURS, WITH_ANY, WITH_ANY_ON_A_FILE, WITH_STRANGERS = 5, 6, 7, 8
NEVER_RELEASED = 9  # in MPI_Finalize, or in the call in which it was cut off
_COLLECTIVE_ON_FILES = ("_all", "_ordered", "_open", "_close", "_view", "_size", "_sync")
_OUTSIDE_STATES = {Activity.IN_IO: IN_IO, Activity.SLEEPING: ASLEEP, Activity.PICKLING: PACKING}
NOWHERE = NO_SITE + IN_CALL  # the site of a cell that has none
_ENDLESS = bytes([LEFT_NAPPING, LEFT_OPEN])
_NOWHERE, _NEVER = bytes([NOWHERE]), bytes([NEVER_RELEASED])


def table_of(entries: dict[int, int], otherwise: int = 0) -> bytes:
    """For `bytes.translate`."""
    return bytes(entries.get(byte, otherwise) for byte in range(256))


def _state_in(site: CallSite, formats: bool) -> int:
    activity = activity_of(site.call)
    if activity == Activity.IN_MPI_IO:
        is_joint = site.call.removesuffix("_c").endswith(_COLLECTIVE_ON_FILES)
        return WITH_ANY_ON_A_FILE if is_joint and site.flags & SiteFlag.SPANS_ALL else IN_IO
    if activity == Activity.FORMATTING:
        return IN_IO if formats else WORKING
    if activity != Activity.IN_MPI:
        return _OUTSIDE_STATES.get(activity, UNKNOWN)
    if site.flags & SiteFlag.CROSSES_GROUPS:
        return WITH_STRANGERS
    has_window = site.call.startswith("MPI_Win_")
    is_open = site.flags & (SiteFlag.SPANS_ALL | SiteFlag.TAKES_ANY) or has_window
    return WITH_ANY if is_open else WITH_NEIGHBOURS


def _both(first: bytes, second: bytes) -> bytes:
    return (int.from_bytes(first) & int.from_bytes(second)).to_bytes(len(first))


def _either(first: bytes, second: bytes) -> bytes:
    return (int.from_bytes(first) | int.from_bytes(second)).to_bytes(len(first))


def _clock_doubt_s(ranks: list[Rank], timed: list[Timed], period_s: float) -> float:
    """How far apart the nodes' instants may lie: as far as their ranks seemed to leave one call."""
    first_on = {rank.node: each for rank, each in zip(ranks, timed, strict=True)}.values()
    if len(first_on) < 2:
        return 0.0
    if not (steps := min(len(each.record.steps) for each in first_on)):
        return thresholds.ASSUMED_CLOCK_ERROR_S

    def spread_s(offsets: list[float]) -> float:
        pairs = list(zip(first_on, offsets, strict=True))
        times = ([t.record.steps[step] + by for t, by in pairs] for step in range(steps))
        return min(max(each) - min(each) for each in times)

    by_wall_s = spread_s([each.record.wall_offset_s for each in first_on])
    return min(by_wall_s, spread_s([each.clock_offset for each in first_on]) + period_s)


class Instants:
    """A cell is `row * count + column`, with a row for each rank and a column for each instant."""

    def __init__(
        self, ranks: list[Rank], timed: list[Timed], start: float, end: float, formats: bool
    ) -> None:
        coarsest = max(timed, key=lambda each: each.record.period_s)
        self.period_s = coarsest.record.period_s or 1e11
        self._origin = coarsest.record.first_instant + coarsest.clock_offset
        self._origin += self.period_s * max(0, -((self._origin - start) // self.period_s))
        count = int((end - self._origin) // self.period_s) + 1 if coarsest.record.period_s else 0
        # A rank that was seen only briefly must not make the table long.
        while count > 2 * thresholds.MOST_INSTANTS:
            self.period_s, count = 2 * self.period_s, (count + 1) // 2
        self.count = max(0, count)
        self.states_of = cache(lambda places, numbers: self._states_of(places, numbers, formats))
        rows = [self._row(rank, each) for rank, each in zip(ranks, timed, strict=True)]
        self.sites, self.states, self.left = (
            b"".join(column) for column in zip(*rows, strict=True)
        )
        # For a rank that is outside MPI, when it comes back. I/O is never too brief to wait for.
        working = self.states.translate(table_of({WORKING: 255}))
        others = self.states.translate(table_of(dict.fromkeys((IN_IO, ASLEEP, PACKING), 255)))
        brief = left_code(thresholds.BRIEF_GAP_S)
        at_least = self.left.translate(bytes(byte and max(byte, brief) for byte in range(256)))
        self.arrivals = _either(_both(self.left, working), _both(at_least, others))
        # Nor has a rank arrived that is in the middle of many rapid calls, of whatever kind.
        known = self.states.translate(table_of({UNKNOWN: 0}, otherwise=255))
        rapid = self.left.translate(table_of({LEFT_BRIEF: left_code(thresholds.RAPID_CALLS_S)}))
        self.arrivals = _either(self.arrivals, _both(rapid, known))
        doubt_s = _clock_doubt_s(ranks, timed, self.period_s)
        self.clock_doubt = left_code(doubt_s) if doubt_s else 0
        self.arrival_times = cache(self._arrival_times)

    @staticmethod
    def _states_of(places: Places, numbers: bytes, formats: bool) -> bytes:
        in_calls = [_state_in(site, formats) for site in places.sites_in(numbers)]
        return bytes([WORKING] * IN_CALL + in_calls).ljust(256, bytes([UNKNOWN]))

    def _row(self, rank: Rank, timed: Timed) -> tuple[bytes, bytes, bytes]:
        record, count = timed.record, self.count
        own_s = record.period_s or self.period_s
        step = max(1, round(self.period_s / own_s))
        first = round((self._origin - record.first_instant - timed.clock_offset) / own_s)
        missing = min(count, max(0, -(first // step)))
        taken = slice(max(0, first + missing * step), None, step)
        sites = (_NOWHERE * missing + record.instant_sites[taken])[:count]
        left = (bytes(missing) + record.instant_left[taken])[:count]
        states = sites.translate(self.states_of(timed.places, record.site_numbers))
        has_ended = rank.timestamps.finalize_entered is not None and timed is rank.latest.timed
        if not has_ended and states[-1:] >= bytes([WITH_NEIGHBOURS]):
            states = states[: len(left.rstrip(_ENDLESS))].ljust(len(left), _NEVER)
        return (
            sites.ljust(count, _NOWHERE),
            states.ljust(count, _NEVER if has_ended else bytes([UNKNOWN])),
            left.ljust(count, bytes([LEFT_OPEN])),
        )

    def column(self, table: bytes, column: int) -> bytes:
        return table[column :: self.count]

    def _arrival_times(self, column: int, first_row: int, end_row: int) -> list[int]:
        cells = slice(first_row * self.count + column, end_row * self.count, self.count)
        return sorted(set(self.arrivals[cells]))

    def any_arrives(self, column: int, rows: tuple[int, int], earliest: int, latest: int) -> bool:
        times = self.arrival_times(column, *rows)
        at = bisect_left(times, max(earliest, 1))
        return at < len(times) and times[at] <= latest
