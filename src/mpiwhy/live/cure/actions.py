"""The changes that the cure can make to running ranks, each with its way back."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

from mpiwhy.agent.tracked_process import TrackedProcess
from mpiwhy.cpulist import format_cpus
from mpiwhy.linux import procfs
from mpiwhy.live.cure.spin_limits import find_spin_limits
from mpiwhy.model.run import Cpus
from mpiwhy.probe.layout import MOVE_PINS, MOVE_SPREADS
from mpiwhy.recording.records import Change, Row, Sample

SURPLUS_CPUS = 0.5  # that the threads must want, beyond those that they have
WAKE_UPS_PER_S = 1000  # at which sleeping between them costs a pool much


@dataclass
class Move:
    change: Change
    processes: list[TrackedProcess]
    apply: Callable[[bool], None]  # False takes it back
    pace: Callable[[list[Row]], int]  # a count that grows faster the better a process fares
    is_needless: Callable[[Sample, Sample], bool] | None = None  # by a later window


def _calls(rows: list[Row]) -> int:
    return sum(row.calls for row in rows)


def _threads_of(watched: TrackedProcess) -> list[int]:
    """Listed afresh under a process that is still the one we know, so none is a stranger's."""
    if not procfs.stat_of(watched.id):
        return []
    family = [watched.pid, *procfs.descendants(watched.pid)]
    return [tid for pid in family for tid in procfs.threads(pid)]


def _mask(tid: int) -> Cpus:
    try:
        return frozenset(os.sched_getaffinity(tid))
    except OSError:
        return frozenset()


def _set_masks(masks: Iterable[tuple[int, Cpus]]) -> None:
    for tid, mask in masks:
        try:
            os.sched_setaffinity(tid, mask)
        except OSError:
            continue  # it has ended, or its cpuset has none of these


def yielding(processes: list[TrackedProcess]) -> Move:
    records = [each.memory for each in processes if each.memory]

    def apply(is_on: bool) -> None:
        for record in records:
            record.ask_to_yield(is_on)

    change = Change("yield", 0.0, [each.number for each in processes])
    change.is_partial = not all(record.control().has_idle_hook for record in records)
    return Move(change, processes, apply, _calls)


def _could_spin_again(cpus: int, first: Sample, last: Sample) -> bool:
    """Whether workers wake often although every thread now has a CPU."""
    ends = [(first.rows.get(number, []), rows) for number, rows in last.rows.items()]
    threads = [pair for each in ends for pair in zip_longest(*each, fillvalue=Row())]
    wanted_us = sum(b.run_us + b.queue_us - a.run_us - a.queue_us for a, b in threads)
    most_sleeps = max((b.sleeps - a.sleeps for a, b in threads), default=0)
    seconds = last.at - first.at
    return wanted_us < 1e6 * seconds * cpus and most_sleeps > WAKE_UPS_PER_S * seconds


def letting_pools_sleep(processes: list[TrackedProcess], cpus: int) -> Move | None:
    """None if no pool of theirs is known to spin."""
    found = {p: find_spin_limits(p.pid, p.memory.entries()) for p in processes if p.memory}
    if not (limits := {process: each for process, each in found.items() if each}):
        return None

    def apply(is_on: bool) -> None:
        for process, each in limits.items():
            for limit in each if procfs.stat_of(process.id) else ():
                limit.set(sleeps=is_on)

    change = Change("pool-sleep", 0.0, [each.number for each in limits])
    for limit in (limit for each in limits.values() for limit in each):
        change.settings = change.settings | limit.setting
    return Move(change, list(limits), apply, _calls, partial(_could_spin_again, cpus))


def spreading(masks: dict[TrackedProcess, Cpus], busy_threads: int) -> Move:
    before = {each: {tid: _mask(tid) for tid in _threads_of(each)} for each in masks}

    def apply(is_on: bool) -> None:
        for watched, old in before.items():
            main = old.get(watched.pid, masks[watched])  # for threads that came since
            if watched.memory:
                watched.memory.note_move(MOVE_SPREADS if is_on else 0, masks[watched], main)
            tids = _threads_of(watched)
            _set_masks((tid, masks[watched] if is_on else old.get(tid, main)) for tid in tids)

    change = Change("spread", 0.0, [each.number for each in masks], amount=busy_threads)
    change.cpus_before = [format_cpus(frozenset().union(*old.values())) for old in before.values()]
    change.cpus_after = [format_cpus(mask) for mask in masks.values()]
    return Move(change, list(masks), apply, _calls)


def pairing(watched: TrackedProcess, lanes: tuple[int, int], core: Cpus, has_workers: bool) -> Move:
    """`lanes` are the caller's and the helper's."""
    ids = watched.thread_ids()
    before = {ids[lane]: _mask(ids[lane]) for lane in lanes if ids[lane]}
    wide = frozenset().union(core, *before.values())

    def apply(is_on: bool) -> None:
        if watched.memory:
            watched.memory.note_move(MOVE_PINS if is_on else 0, core, wide)
        alive = set(_threads_of(watched))
        _set_masks((tid, core if is_on else old) for tid, old in before.items() if tid in alive)

    change = Change("pair", 0.0, [watched.number], amount=1 + has_workers)
    change.cpus_before, change.cpus_after = [format_cpus(wide)], [format_cpus(core)]
    return Move(change, [watched], apply, lambda rows: rows[lanes[1]].slices)
