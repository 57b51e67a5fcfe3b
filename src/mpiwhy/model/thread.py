"""A rank's thread over time."""

from bisect import bisect_left

from msgspec import Struct
from msgspec.structs import astuple

from mpiwhy.libraries.thread_pools import Pool
from mpiwhy.recording.records import Row

_NOTHING = Row()


class Thread(Struct, eq=False, gc=False):
    """Threads that replaced each other with the same entry function count as one."""

    pool: Pool
    main: bool
    born: float
    times: list[float] = []  # often the same list as that of other threads
    rows: list[Row] = []

    @property
    def total(self) -> Row:
        return self.rows[-1] if self.rows else _NOTHING

    def at(self, time: float) -> Row:
        """The totals at that time, between two readings if need be."""
        after = bisect_left(self.times, time)
        if after == len(self.times):
            return self.total
        end, late = self.times[after], self.rows[after]
        start = self.times[after - 1] if after else self.born
        early = self.rows[after - 1] if after else _NOTHING
        if time <= start:
            return early
        if time == end or (early.slices == late.slices and early.run_us == late.run_us):
            return late
        share = (time - start) / (end - start)
        counters = zip(astuple(early)[:-2], astuple(late)[:-2], strict=True)
        row = Row(*[old + int((new - old) * share) for old, new in counters])
        row.cpu, row.cpus = late.cpu, late.cpus
        return row
