"""Who waited for whom.

A rank that is in an MPI call at an instant waits if a partner is still outside MPI and comes back
before that call ends; or if a partner's own call, which ends no later, waits in turn. Otherwise the
partners are there, and it communicates.
"""

from collections import Counter, defaultdict
from collections.abc import Container
from functools import cache
from itertools import compress, groupby
from math import ceil, gcd

from msgspec import Struct

from mpiwhy.activities import LEFT_BRIEF, LEFT_NAPPING, LEFT_OPEN, left_code
from mpiwhy.analysis import thresholds
from mpiwhy.analysis.time import instants as state
from mpiwhy.analysis.time.instants import Instants, table_of
from mpiwhy.model.run import Rank
from mpiwhy.model.timing import Timed

_IN_A_CALL = table_of(dict.fromkeys(range(state.WITH_NEIGHBOURS, state.NEVER_RELEASED + 1), 1))
_BRIEF = left_code(thresholds.BRIEF_GAP_S)
_AN_EIGHTH, _FOUR_TIMES = 24, 16  # in steps of `left`
_ANYONE = [-1]


class Tally(Struct, gc=False):
    """Of the cells that were judged."""

    cells: int = 0
    waiting: int = 0
    undecided: int = 0  # too brief for the clocks to tell
    file_waiting: int = 0  # not among `cells`


class Waits(Struct):
    tallies: list[Tally]  # by row
    cell_s: float  # of one rank's time, that a judged cell stands for
    is_sparse: bool  # too few cells of each rank were judged to tell the ranks apart
    blame: list[float]  # by row: the cells in which others waited for it
    blame_by_state: defaultdict[int, float]  # likewise, by what it was doing
    # By row, byte of `Instants.sites` and whether it waited: its own cells.
    by_site: Counter[tuple[int, int, bool]]
    blameless: int = 0  # cells that waited for no rank of the job
    with_neighbours: int = 0  # cells that waited in a call between neighbours


class _Judge:
    def __init__(self, instants: Instants, ranks: list[Rank], timed: list[Timed]) -> None:
        self._instants, self._timed = instants, timed
        self._row_of = {rank.number: row for row, rank in enumerate(ranks)}
        self._any_naps = cache(
            lambda column: LEFT_NAPPING in instants.column(instants.left, column)
        )
        self._all_rows = 0, len(ranks)
        self._node_rows: list[tuple[int, int]] = []
        for _, group in groupby(ranks, key=lambda rank: rank.node):
            first, size = len(self._node_rows), len(list(group))
            self._node_rows += [(first, first + size)] * size

    def _anyone_arrives(self, row: int, column: int, earliest: int, latest: int) -> bool:
        instants, doubt = self._instants, self._instants.clock_doubt
        if instants.any_arrives(column, self._all_rows, max(earliest, doubt), latest):
            return True
        return bool(doubt) and instants.any_arrives(column, self._node_rows[row], earliest, latest)

    def _through_neighbours(self, row: int, column: int, earliest: int, latest: int) -> list[int]:
        instants, (first, end) = self._instants, self._node_rows[row]
        seen, chain = {row}, [row]
        for waiter in chain:
            if not (neighbours := self._timed[waiter].record.neighbours):
                return _ANYONE
            late = []
            for other in map(self._row_of.get, neighbours):
                if other is None or other in seen:
                    continue
                seen.add(other)
                cell = other * instants.count + column
                doing, left = instants.states[cell], instants.left[cell]
                least = earliest if first <= other < end else max(earliest, instants.clock_doubt)
                if max(least, 1) <= instants.arrivals[cell] <= latest:
                    late.append(other)
                elif doing == state.WITH_NEIGHBOURS and (left <= latest or left >= LEFT_NAPPING):
                    chain.append(other)
                elif state.WITH_ANY <= doing < state.NEVER_RELEASED and left < latest - 1:
                    return _ANYONE
            if late or len(seen) > thresholds.LONGEST_CHAIN_RANKS:
                return late or _ANYONE
        return []

    def waits_all_the_same(self, doing: int, left: int, column: int) -> bool:
        """Though no rank is outside MPI. One that sleeps between its polls moves no message, and
        has not come to a call of all ranks either."""
        if doing in (state.NEVER_RELEASED, state.WITH_STRANGERS) or left == LEFT_NAPPING:
            return True
        return doing == state.WITH_ANY and left > _BRIEF and self._any_naps(column)

    def awaited(self, row: int, column: int) -> list[int]:
        """Rows; or `_ANYONE` for all that come back in time."""
        cell = row * self._instants.count + column
        doing, left = self._instants.states[cell], self._instants.left[cell]
        # In a loop of nothing but calls, some rank is always between two of them.
        earliest, latest = min(left - _AN_EIGHTH, _BRIEF), min(left + 1, LEFT_OPEN)
        late = _ANYONE
        if doing == state.WITH_NEIGHBOURS:
            late = self._through_neighbours(row, column, earliest, latest)
        return (
            []
            if late is _ANYONE and not self._anyone_arrives(row, column, earliest, latest)
            else late
        )


def _blame_all_that_arrive(
    instants: Instants, column: int, latest: int, cells: int, waits: Waits
) -> None:
    in_time = instants.column(instants.arrivals, column).translate(
        bytes(0 < byte <= latest for byte in range(256))
    )
    states = bytes(compress(instants.column(instants.states, column), in_time))
    share, blame = cells / max(len(states), 1), waits.blame
    for doing in set(states):
        waits.blame_by_state[doing] += share * states.count(doing)
    for row in compress(range(len(in_time)), in_time):
        blame[row] += share


def find_waits(
    instants: Instants,
    ranks: list[Rank],
    timed: list[Timed],
    most_cells: int,
    dispatchers: Container[int],
) -> Waits:
    """The ranks of a node must lie together. Nobody is blamed for the waits of `dispatchers`."""
    count, judge = instants.count, _Judge(instants, ranks, timed)
    in_calls = instants.states.translate(_IN_A_CALL)
    stride = max(1, ceil(in_calls.count(1) / most_cells))
    while count and gcd(stride, count) > 1:  # or the same few instants would be judged in each row
        stride += 1
    is_sparse = stride > 1 and count / stride < thresholds.FEWEST_INSTANTS
    tallies, cell_s = [Tally() for _ in ranks], stride * instants.period_s
    waits = Waits(tallies, cell_s, is_sparse, [0.0] * len(ranks), defaultdict(float), Counter())
    for_anyone: dict[tuple[int, bool], list[int]] = {}  # by column: cells, and the latest end
    for cell in compress(range(0, len(in_calls), stride), in_calls[::stride]):
        row, column = divmod(cell, count)
        doing, left, tally = instants.states[cell], instants.left[cell], waits.tallies[row]
        late = judge.awaited(row, column) if left != LEFT_BRIEF else []
        is_waiting = bool(late) or judge.waits_all_the_same(doing, left, column)
        if doing == state.WITH_ANY_ON_A_FILE:
            tally.file_waiting += is_waiting
        elif instants.sites[cell] != state.NOWHERE:
            tally.cells += 1
            tally.waiting += is_waiting
            tally.undecided += (
                not is_waiting and left <= max(_BRIEF, instants.clock_doubt) + _FOUR_TIMES
            )
        waits.by_site[row, instants.sites[cell], is_waiting] += 1
        if row in dispatchers or not is_waiting:
            continue
        waits.blameless += not late
        waits.with_neighbours += doing == state.WITH_NEIGHBOURS
        if late is _ANYONE:
            entry = for_anyone.setdefault((column, left >= LEFT_NAPPING), [0, 0])
            entry[:] = entry[0] + 1, max(entry[1], left + 1)
        else:
            for other in late:
                waits.blame[other] += 1 / len(late)
                waits.blame_by_state[instants.states[other * count + column]] += 1 / len(late)
    for (column, _), (cells, latest) in for_anyone.items():
        _blame_all_that_arrive(instants, column, latest, cells, waits)
    return waits
