"""Finds the two threads of a rank that take turns, and what it costs them to be apart."""

from itertools import pairwise

from msgspec import Struct

from mpiwhy.analysis import thresholds
from mpiwhy.analysis.sched import Window, sleeps_often, usage_between
from mpiwhy.cpulist import Cpus
from mpiwhy.model.run import Rank
from mpiwhy.model.thread import Thread
from mpiwhy.recording.records import RoundTrip

USUAL_ROUND_TRIP = RoundTrip(thresholds.ROUND_TRIP_TOGETHER_US, thresholds.ROUND_TRIP_APART_US)


class ThreadPair(Struct):
    rank: Rank
    caller: Thread
    helper: Thread
    cpus: Cpus = frozenset()
    seconds: float = 0.0
    hand_offs: float = 0.0
    seconds_apart: float = 0.0
    migrations: int = 0
    cost_s: float = 0.0
    has_other_busy_threads: bool = False

    @property
    def round_trip_us(self) -> float:
        return self.seconds / self.hand_offs * 1e6

    @property
    def apart_share(self) -> float:
        return self.seconds_apart / self.seconds


def share_lost_apart(trips_per_s: float, empty: RoundTrip) -> float:
    """What a round trip takes beyond an empty one is work, which no placement shortens."""
    penalty_us = max(0.0, empty.apart_us - empty.together_us)
    return penalty_us * min(1 / empty.apart_us, trips_per_s / 1e6)


def _wakeups(thread: Thread) -> int:
    return thread.total.slices - thread.total.yields


def _same_core(rank: Rank, a: int, b: int) -> bool:
    return a == b or min(a, b) < 0 or any(a in core and b in core for core in rank.node.cores)


def find_pair(rank: Rank, window: Window) -> ThreadPair | None:
    """Its cost is 0 while the two share a core."""
    fewest = thresholds.HAND_OFFS_PER_S
    candidates = [t for t in rank.threads if not t.pool.computes and t.total.slices > fewest]
    if len(candidates) < 2:
        return None
    caller, helper = sorted(sorted(candidates, key=_wakeups)[-2:], key=lambda thread: thread.born)
    if not (sleeps_often(caller) and sleeps_often(helper)):
        return None
    pair, empty = ThreadPair(rank, caller, helper), rank.node.round_trip or USUAL_ROUND_TRIP
    first = max(helper.born, window.start, rank.cured_at("pair"))
    times = [t for t in helper.times if first <= t <= window.end]
    is_apart = False
    for start, end in pairwise(dict.fromkeys([first, *times])):
        seconds = end - start
        one, other = (
            usage_between(rank, t, t.at(start), t.at(end), seconds) for t in (caller, helper)
        )
        slower, faster = sorted((one.wakeups_per_s, other.wakeups_per_s))
        wake_each_other = slower >= max(fewest, thresholds.PAIR_WAKEUP_SHARE * faster)
        if not wake_each_other or one.run + other.run > thresholds.PAIR_CPUS:
            continue
        pair.seconds += seconds
        pair.hand_offs += slower * seconds
        pair.cpus |= one.cpus | other.cpus
        migrations = sum(t.at(end).migrations - t.at(start).migrations for t in (caller, helper))
        pair.migrations += migrations
        was_apart, is_apart = is_apart, not _same_core(rank, one.last_cpu, other.last_cpu)
        # The agent takes a CPU to sample, which can itself briefly push the two together.
        apart = 1.0 if was_apart or is_apart else min(1.0, migrations / (slower * seconds))
        pair.seconds_apart += seconds * apart
        pair.cost_s += seconds * apart * share_lost_apart(slower, empty)
    others_us = sum(t.total.run_us for t in rank.threads if t not in (caller, helper))
    busy_s = thresholds.BESIDE_PAIR_CPUS * (rank.seen_until - rank.started)
    pair.has_other_busy_threads = others_us / 1e6 > busy_s
    return pair if pair.hand_offs else None
