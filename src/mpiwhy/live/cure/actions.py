"""The changes that the cure can make to running ranks, each with its way back, and their trial."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, zip_longest
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from mpiwhy.agent.tracked_process import TrackedProcess
from mpiwhy.analysis import thresholds
from mpiwhy.cpulist import Cpus, format_cpus, parse_cpus
from mpiwhy.linux import procfs
from mpiwhy.live.cure.spin_limits import find_spin_limits
from mpiwhy.phases import Timestamp
from mpiwhy.probe.layout import MOVE_PINS, MOVE_SPREADS
from mpiwhy.recording.records import Change, Row, Sample

Count = Callable[[list[Row]], int]  # of a process, by its rows


class SamplePair(NamedTuple):
    first: Sample
    last: Sample

    @property
    def seconds(self) -> float:
        return self.last.at - self.first.at

    def threads(self, numbers: Iterable[int]) -> Iterator[tuple[Row, Row]]:
        """Of these processes, the totals at both ends. A new thread starts from nothing."""
        for number in numbers:
            before, after = self.first.rows.get(number, ()), self.last.rows.get(number, ())
            yield from zip_longest(before, after, fillvalue=Row())

    def gain(self, count: Count, numbers: list[int]) -> int:
        """Over those of these processes that both samples have."""
        first, last = self.first.rows, self.last.rows
        try:
            return sum(
                count(last[n]) - count(first[n]) for n in numbers if n in first and n in last
            )
        except IndexError:  # the thread is younger than the first
            return 0


def _calls(rows: list[Row]) -> int:
    return sum(row.calls for row in rows)


def _work_us(rows: list[Row]) -> int:
    return sum(
        row.run_us * (row.watched_ms - row.waiting_ms) // row.watched_ms
        if row.watched_ms
        else row.run_us
        for row in rows
    )


class Action(Struct):
    change: Change
    processes: list[TrackedProcess]
    apply: Callable[[bool], None]  # False takes it back
    pace: Count = _calls  # grows faster the better a process fares
    is_needless: Callable[[SamplePair], bool] | None = None  # by later samples


def _threads_of(process: TrackedProcess) -> list[int]:
    """Listed afresh under a process that is still the one we know, so none is a stranger's."""
    if not procfs.stat_of(process.id):
        return []
    family = [process.pid, *procfs.descendants(process.pid)]
    return [tid for pid in family for tid in procfs.threads(pid)]


def _mask(tid: int) -> Cpus:
    return parse_cpus(procfs.cpus(tid))


def _set_masks(masks: Iterable[tuple[int, Cpus]]) -> None:
    for tid, mask in masks:
        with suppress(OSError):  # it has ended, or its cpuset has none of these
            os.sched_setaffinity(tid, mask)


def yielding(processes: list[TrackedProcess]) -> Action:
    probes = [each.memory for each in processes if each.memory]

    def apply(is_on: bool) -> None:
        for probe in probes:
            probe.ask_to_yield(is_on)

    change = Change("yield", 0.0, [each.number for each in processes])
    change.is_partial = not all(probe.control().has_idle_hook for probe in probes)
    return Action(change, processes, apply)


def _runs_on(cpus: Cpus, row: Row) -> bool:
    """By where it last ran, or else by its mask. A thread of which neither is known counts."""
    if row.cpu >= 0:
        return row.cpu in cpus
    return not (row.cpus and cpus.isdisjoint(parse_cpus(row.cpus)))


def _could_spin_again(numbers: list[int], cpus: Cpus, samples: SamplePair) -> bool:
    """Whether the workers of these processes wake often, although their CPUs now suffice."""
    most_sleeps = max((b.sleeps - a.sleeps for a, b in samples.threads(numbers)), default=0)
    here = ((a, b) for a, b in samples.threads(samples.last.rows) if _runs_on(cpus, b))
    wanted_us = sum(b.run_us + b.queue_us - a.run_us - a.queue_us for a, b in here)
    wake_often = most_sleeps > thresholds.CURE_POOL_WAKEUPS_PER_S * samples.seconds
    return wake_often and wanted_us < 1e6 * samples.seconds * len(cpus)


def letting_pools_sleep(processes: list[TrackedProcess], cpus: Cpus) -> Action | None:
    """None if no pool of theirs is known to spin. `cpus` are those that are too few for them."""
    found = {p: find_spin_limits(p.pid, p.memory.entries()) for p in processes if p.memory}
    if not (limits := {process: each for process, each in found.items() if each}):
        return None

    def apply(is_on: bool) -> None:
        for process, each in limits.items():
            for limit in each if procfs.stat_of(process.id) else ():
                limit.set(sleeps=is_on)

    change = Change("pool-sleep", 0.0, [each.number for each in limits])
    for limit in chain.from_iterable(limits.values()):
        change.settings = change.settings | limit.setting
    is_needless = partial(_could_spin_again, change.processes, cpus)
    return Action(change, list(limits), apply, is_needless=is_needless)


def spreading(masks: dict[TrackedProcess, Cpus], busy_threads: int) -> Action:
    before = {each: {tid: _mask(tid) for tid in _threads_of(each)} for each in masks}

    def apply(is_on: bool) -> None:
        for process, old in before.items():
            main = old.get(process.pid, masks[process])  # for threads that came since
            if process.memory:
                process.memory.note_move(MOVE_SPREADS if is_on else 0, masks[process], main)
            tids = _threads_of(process)
            _set_masks((tid, masks[process] if is_on else old.get(tid, main)) for tid in tids)

    change = Change("spread", 0.0, [each.number for each in masks], amount=busy_threads)
    change.cpus_before = [format_cpus(frozenset().union(*old.values())) for old in before.values()]
    change.cpus_after = [format_cpus(mask) for mask in masks.values()]
    return Action(change, list(masks), apply)


def pairing(process: TrackedProcess, slots: tuple[int, int], core: Cpus, is_alone: bool) -> Action:
    """`slots` are the caller's and the helper's. The pair `is_alone` if no other thread is busy."""
    ids = process.thread_ids()
    before = {ids[slot]: _mask(ids[slot]) for slot in slots if ids[slot]}
    wide = frozenset().union(core, *before.values())

    def apply(is_on: bool) -> None:
        if process.memory:
            process.memory.note_move(MOVE_PINS if is_on else 0, core, wide)
        alive = set(_threads_of(process))
        _set_masks((tid, core if is_on else old) for tid, old in before.items() if tid in alive)

    change = Change("pair", 0.0, [process.number], amount=1 if is_alone else 2)
    change.cpus_before, change.cpus_after = [format_cpus(wide)], [format_cpus(core)]
    return Action(change, [process], apply, pace=lambda rows: rows[slots[1]].slices)


class Trial:
    """Applies an action, and keeps it only if the ranks are no worse for it.

    A program can slow down by itself just then. So an action that seems bad is taken back, and
    made again for good if that did not help.
    """

    def __init__(self, action: Action, before: SamplePair, note: Callable[[Change], None]) -> None:
        self.action, self.kind, self.numbers = action, action.change.kind, action.change.processes
        self._note = note
        has_pace = before.gain(action.pace, self.numbers) >= thresholds.CURE_FEWEST_STEPS
        self._count = action.pace if has_pace else _work_us
        self._rates = [self._rate(before)]
        self.set(True, before.last)

    def _rate(self, samples: SamplePair) -> float:
        return samples.gain(self._count, self.numbers) / samples.seconds

    def set(self, is_on: bool, sample: Sample) -> None:
        self.action.apply(is_on)
        self._note(replace(self.action.change, at=sample.at, is_undo=not is_on))
        self._since, self.is_on = sample, is_on

    def is_over(self, sample: Sample) -> bool:
        is_ending = any(p.has_reached(Timestamp.FINALIZE_ENTERED) for p in self.action.processes)
        if is_ending or not all(number in sample.rows for number in self.numbers):
            return True
        if sample.at < self._since.at + thresholds.CURE_TRIAL_S:
            return False
        self._rates.append(self._rate(SamplePair(self._since, sample)))
        rate_without = self._rates[0 if self.is_on else -1]
        is_worse = self._rates[1] < thresholds.CURE_WORSE_PACE_SHARE * rate_without
        if is_worse and self.is_on:
            self.set(False, sample)
            return False
        if not is_worse and not self.is_on:
            self.set(True, sample)
        return True
