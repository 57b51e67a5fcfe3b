"""Keeps a move only if the ranks are no worse for it.

A program can slow down by itself just then. So a move that seems bad is taken back, and made
again for good if that did not help.
"""

from collections.abc import Callable

from msgspec.structs import replace

from mpiwhy.live.cure.actions import Move
from mpiwhy.recording.records import Change, Row, Sample

TRIAL_S = 0.5
WORSE = 0.8
FEWEST_STEPS = 10  # below this a count says little, and CPU time decides


def _work_us(rows: list[Row]) -> int:
    return sum(
        row.run_us * (row.watched_ms - row.waiting_ms) // row.watched_ms
        if row.watched_ms
        else row.run_us
        for row in rows
    )


def _gain(move: Move, count: Callable[[list[Row]], int], before: Sample, after: Sample) -> int:
    numbers = [n for n in move.change.processes if n in before.rows and n in after.rows]
    try:
        return sum(count(after.rows[n]) - count(before.rows[n]) for n in numbers)
    except IndexError:  # the thread is younger than the window
        return 0


class Trial:
    def __init__(
        self, move: Move, window: tuple[Sample, Sample], note: Callable[[Change], object]
    ) -> None:
        self.move = move
        self.is_undone = False
        self._note = note
        self._count = move.pace if _gain(move, move.pace, *window) >= FEWEST_STEPS else _work_us
        self._rates = [self._rate(*window)]
        self._since = window[1]
        self._set(True, window[1])

    def _rate(self, before: Sample, after: Sample) -> float:
        return _gain(self.move, self._count, before, after) / (after.at - before.at)

    def _set(self, is_on: bool, sample: Sample) -> None:
        self.move.apply(is_on)
        self._note(replace(self.move.change, at=sample.at, is_undo=not is_on))
        self._since, self.is_undone = sample, not is_on

    def take_back(self, sample: Sample) -> None:
        self._set(False, sample)

    def is_over(self, sample: Sample) -> bool:
        has_ended = any("finalize_entered" in each.status.moments for each in self.move.processes)
        if has_ended or not all(number in sample.rows for number in self.move.change.processes):
            return True
        if sample.at < self._since.at + TRIAL_S:
            return False
        self._rates.append(self._rate(self._since, sample))
        is_worse = self._rates[1] < WORSE * self._rates[-1 if self.is_undone else 0]
        if self.is_undone and not is_worse:
            self._set(True, sample)
        elif is_worse and not self.is_undone:
            self._set(False, sample)
            return False
        return True
