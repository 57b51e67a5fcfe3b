"""Cuts a node's time into stretches, and says what every thread and CPU did in each."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from mpiwhy.analysis.usage import Usage, usage_between
from mpiwhy.model.run import Cpus, Node, Rank, by_job
from mpiwhy.model.thread import Thread
from mpiwhy.recording.records import Row, Sample

SHORTEST_S = 0.04
USUAL_S = 0.25  # the kernel counts idle time in hundredths of a second
NEGLIGIBLE = 0.002
CROWD_PER_CPU = 4


@dataclass(frozen=True)
class Window:
    """A part of the run, in the run's time."""

    start: float = float("-inf")
    end: float = float("inf")


@dataclass
class Throttled:
    cgroup: str
    quota_cpus: float
    share: float  # of its periods


@dataclass
class Interval:
    node: Node
    start: float
    end: float
    usages: list[Usage]
    idle: dict[int, float]  # by CPU; empty if the node was never sampled twice
    stolen: dict[int, float]
    overhead: float  # CPUs used by mpiwhy, launchers and short-lived children of ranks
    throttled: list[Throttled]
    is_blurred: bool = False

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def idle_on(self, cpus: Cpus) -> float:
        return sum(self.idle.get(cpu, 0.0) for cpu in cpus)

    def foreign_on(self, cpus: Cpus) -> float:
        """How many of these CPUs were kept busy by something other than the run."""
        if self.is_blurred:
            return 0.0
        busy = sum(1 - self.idle[cpu] - self.stolen.get(cpu, 0) for cpu in cpus if cpu in self.idle)
        own = sum(usage.run for usage in self.usages if not usage.cpus.isdisjoint(cpus))
        return max(0.0, busy - own - self.overhead)


def _edges(node: Node, window: Window, finely: bool) -> list[float]:
    first = max(min(rank.started for rank in node.ranks), window.start - node.shift)
    last = min(max(rank.seen_until for rank in node.ranks), window.end - node.shift)
    boundaries = []
    for ranks in by_job(node.ranks).values():
        boundaries += [min(r.started for r in ranks), max(r.seen_until for r in ranks)]
        for moment in ("init_left", "finalize_entered") if finely else ():
            boundaries.append(max(rank.moments.get(moment, first) for rank in ranks))
    candidates = [(time, SHORTEST_S) for time in boundaries] + [
        (s.at, USUAL_S) for s in node.samples
    ]
    edges = [first]
    for time, least in sorted(candidates):
        if edges[-1] + least <= time <= last - least:
            edges.append(time)
    return [*edges, last] if last > first else []


def _samples_around(
    node: Node, times: list[float], start: float, end: float
) -> list[tuple[Sample, Sample, float]]:
    """Pairs of samples, each with its share of the stretch. The outer pairs reach outwards."""
    if len(times) < 2:
        return []
    first = min(max(bisect_left(times, start), 1), len(times) - 1)
    last = min(max(bisect_left(times, end), 1), len(times) - 1)
    pairs = []
    for index in range(first, last + 1):
        low = start if index == first else times[index - 1]
        high = end if index == last else times[index]
        if high > low and times[index] > times[index - 1]:
            pairs.append(
                (node.samples[index - 1], node.samples[index], (high - low) / (end - start))
            )
    return pairs


def _add_node_activity(stretch: Interval, pairs: list[tuple[Sample, Sample, float]]) -> None:
    throttled: dict[str, Throttled] = {}
    for before, after, share in pairs:
        weight = share / (after.at - before.at)
        stretch.overhead += max(0.0, after.overhead_s - before.overhead_s) * weight
        for rates, old, new in (
            (stretch.idle, before.idle_ms, after.idle_ms),
            (stretch.stolen, before.stolen_ms, after.stolen_ms),
        ):
            for cpu, ms in new.items():
                rates[cpu] = rates.get(cpu, 0.0) + (ms - old.get(cpu, ms)) / 1000 * weight
        for cgroup, state in after.throttling.items():
            entry = throttled.setdefault(cgroup, Throttled(cgroup, state.quota_cpus, 0.0))
            if earlier := before.throttling.get(cgroup):
                periods = state.throttled_periods - earlier.throttled_periods
                entry.share += periods * state.period_s * weight
            else:  # its first rank came in between, so its whole life has to stand in
                entry.share += share * state.throttled_periods / max(state.periods, 1)
    stretch.throttled = [each for each in throttled.values() if each.share > 0]


def _active_threads(rank: Rank) -> list[Thread]:
    least_us = NEGLIGIBLE * 1e6 * (rank.seen_until - rank.started)
    return [t for t in rank.threads if t.total.run_us + t.total.queue_us > least_us]


def stretches(node: Node, window: Window, finely: bool = True) -> Iterator[Interval]:
    """`finely` also cuts at the ends of Init and at Finalize."""
    if not node.ranks:
        return
    waiting = sorted(node.ranks, key=lambda rank: -rank.started)
    times = [sample.at for sample in node.samples]
    live: list[tuple[Rank, Thread, Row]] = []
    for start, end in pairwise(_edges(node, window, finely)):
        while waiting and waiting[-1].started < end:
            rank = waiting.pop()
            live += [(rank, thread, thread.at(start)) for thread in _active_threads(rank)]
        stretch = Interval(node, start, end, [], {}, {}, 0.0, [])
        still_live = []
        for rank, thread, before in live:
            after = thread.at(end)
            if after.run_us > before.run_us or after.queue_us > before.queue_us:
                stretch.usages.append(usage_between(rank, thread, before, after, end - start))
            if rank.seen_until > end:
                still_live.append((rank, thread, after))
        live = still_live
        # A crowd of starting ranks starves the agent, and its readings no longer add up.
        starting = {
            u.rank for u in stretch.usages if u.rank.moments.get("init_left", start) > start
        }
        stretch.is_blurred = len(starting) > CROWD_PER_CPU * len(node.cpus)
        _add_node_activity(stretch, _samples_around(node, times, start, end))
        others_us = sum(t.at(end).run_us - t.at(start).run_us for t in node.other_threads)
        stretch.overhead += others_us / 1e6 / (end - start)
        yield stretch
