"""Cuts a node's time into intervals, and says what every thread and CPU did in each."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from math import inf

from msgspec import Struct

from mpiwhy.activities import Activity
from mpiwhy.analysis import thresholds
from mpiwhy.cpulist import Cpus, parse_cpus
from mpiwhy.libraries.thread_pools import Pool
from mpiwhy.model.run import Node, Rank, by_job
from mpiwhy.model.thread import Thread
from mpiwhy.recording.records import Row, Sample

# The least length of an interval that ends at a phase's bound, and of one that ends at a sample.
SHORTEST_S = 0.04
USUAL_S = 0.25  # the kernel counts idle time in hundredths of a second

_MPI = Activity.IN_MPI
CodeSpin = dict[tuple[Pool, bool], float]


class Window(Struct, frozen=True):
    """A part of the run."""

    start: float = -inf
    end: float = inf


class Usage(Struct, eq=False, gc=False, kw_only=True):
    """Of one thread. Times are shares of an interval, so a sum over threads is a number of CPUs."""

    rank: Rank
    thread: Thread
    cpus: Cpus
    last_cpu: int
    run: float
    queue: float  # runnable, but waiting for a CPU
    demand: float  # run and queue
    slices_per_s: float
    yields_per_s: float
    mpi_spin: float  # the part of `run` that polled in MPI, or between polls
    unyielding_spin: float  # of `mpi_spin`: in calls that never yield, whatever other calls do

    @property
    def wakeups_per_s(self) -> float:
        return max(0.0, self.slices_per_s - self.yields_per_s)


class Throttled(Struct):
    cgroup: str
    quota_cpus: float
    share: float  # of its periods


class Interval(Struct):
    node: Node
    start: float
    end: float
    usages: list[Usage] = []
    idle: dict[int, float] = {}  # by CPU, if the node was sampled twice
    stolen: dict[int, float] = {}
    overhead: float = 0.0  # CPUs used by mpiwhy, launchers and short-lived children of ranks
    throttled: list[Throttled] = []
    starves_agent: bool = False  # so that its readings do not add up

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def idle_on(self, cpus: Cpus) -> float:
        return sum(self.idle.get(cpu, 0.0) for cpu in cpus)

    def foreign_on(self, cpus: Cpus) -> float:
        """How many of these CPUs were kept busy by something other than the run."""
        if self.starves_agent:
            return 0.0
        busy = sum(1 - self.idle[cpu] - self.stolen.get(cpu, 0) for cpu in cpus if cpu in self.idle)
        own = sum(usage.run for usage in self.usages if not usage.cpus.isdisjoint(cpus))
        return max(0.0, busy - own - self.overhead)


def _mpi_spin_share(before: Row, after: Row, asleep: float) -> float:
    """Of the time that the thread ran, from where the agent found it."""
    sampled = after.watched_ms - before.watched_ms
    waiting = after.waiting_ms - before.waiting_ms
    polling = after.polling_ms - before.polling_ms
    resting = after.resting_ms - before.resting_ms
    if sampled <= resting:
        return 0.0
    if polling:
        between_polls_us = (after.run_us - before.run_us) * polling / (sampled - resting)
        calls, slices = after.calls - before.calls, after.slices - before.slices
        is_paced_by_slices = calls > thresholds.LOOSE_POLL_CALLS_PER_SLICE * slices
        gap_us = thresholds.LOOSE_POLL_US if is_paced_by_slices else thresholds.TIGHT_POLL_US
        if between_polls_us < gap_us * (after.empty_polls - before.empty_polls):
            waiting += polling
    # A sleep that the probe does not see may have been inside MPI, and is no spinning.
    unseen_sleep = max(0.0, asleep * sampled - resting)
    awake = sampled - resting - unseen_sleep
    return max(0.0, min((waiting - unseen_sleep) / awake, 1.0)) if awake > 0 else 0.0


def _timed_spin(rank: Rank, thread: Thread, start: float, end: float) -> float | None:
    """The share of that time in which the thread ran inside MPI; None if the probe did not time it.

    The agent's looks overstate this on a full node, as the agent itself holds a rank up."""
    timed = rank.latest.timed
    if not timed or rank.changes or thread is not rank.latest.timed_thread:
        return None
    overlap_s = min(end, timed.until) - max(start, timed.since)
    if overlap_s < thresholds.TIMED_INTERVAL_SHARE * (end - start):
        return None
    in_mpi_s, off_s = timed.record.spent_s[_MPI], timed.record.off_cpu_s[_MPI]
    on_cpu_share = max(0.0, 1 - off_s / in_mpi_s) if in_mpi_s else 0.0
    return timed.mpi_share_between(start, end) * on_cpu_share


def usage_between(
    rank: Rank, thread: Thread, before: Row, after: Row, seconds: float, timed: float | None = None
) -> Usage:
    """`timed` is the share of those seconds in which it ran inside MPI, if that was timed."""
    run = max(0.0, (after.run_us - before.run_us) / 1e6 / seconds)
    queue = max(0.0, (after.queue_us - before.queue_us) / 1e6 / seconds)
    if run + queue > 1:  # the kernel books a wait when it ends, so it can spill over
        run, queue = min(run, 1.0), max(0.0, 1 - run)
    spin, unyielding, total, yields = 0.0, 0.0, thread.total, after.yields - before.yields
    if total.waiting_ms or total.polling_ms:
        first, last = (before, after) if after.watched_ms > before.watched_ms else (Row(), total)
        spin = _mpi_spin_share(first, last, 1 - run - queue)
        # Loose loops of polls count as work to the timer, but may be waiting.
        if timed is not None and run and last.polling_ms == first.polling_ms:
            spin = min(1.0, timed / run)
        if not rank.yields_when_idle:
            waiting = max(last.waiting_ms - first.waiting_ms, 1)
            unyielding = min((last.unyielding_ms - first.unyielding_ms) / waiting, 1.0)
        elif yields > thresholds.YIELDS_PER_CALL * max(0, after.calls - before.calls):
            # It yields on every idle pass, so a long time between yields went into copying.
            spin = min(spin, yields * thresholds.IDLE_PASS_US / (run * seconds * 1e6 + 1))
    elif not total.watched_ms and total.mpi_samples:  # it has no probe
        spin = total.mpi_samples / (total.mpi_samples + total.code_samples)
    return Usage(
        rank=rank,
        thread=thread,
        cpus=parse_cpus(after.cpus or total.cpus),
        last_cpu=after.cpu,
        run=run,
        queue=queue,
        demand=run + queue,
        slices_per_s=(after.slices - before.slices) / seconds,
        yields_per_s=yields / seconds,
        mpi_spin=run * spin,
        unyielding_spin=run * spin * unyielding,
    )


def code_spin_shares(threads: list[Thread]) -> CodeSpin:
    """By pool and main thread or not: how much of the time outside MPI was in a spin loop."""
    spinning: Counter[tuple[Pool, bool]] = Counter()
    sampled: Counter[tuple[Pool, bool]] = Counter()
    for thread in threads:
        if thread.total.code_samples:
            spinning[thread.pool, thread.main] += thread.total.spin_samples
            sampled[thread.pool, thread.main] += thread.total.code_samples
    fewest = thresholds.FEWEST_CODE_SAMPLES
    return {kind: spinning[kind] / seen for kind, seen in sampled.items() if seen >= fewest}


def spin_without_yielding(usages: list[Usage]) -> float:
    """In CPUs. Frequent yields excuse only the calls in which they happen."""
    spin = sum(usage.mpi_spin for usage in usages)
    yields = sum(usage.yields_per_s for usage in usages if usage.mpi_spin or usage.thread.main)
    if spin * 1e6 > thresholds.SPIN_BETWEEN_YIELDS_US * yields:
        return spin
    return sum(usage.unyielding_spin for usage in usages)


def spins_without_yielding(usages: list[Usage]) -> bool:
    spin = sum(usage.mpi_spin for usage in usages)
    return spin_without_yielding(usages) > thresholds.UNYIELDING_SPIN_SHARE * spin


def sleeps_often(thread: Thread) -> bool:
    total = thread.total
    return total.sleeps > thresholds.SLEEP_SWITCH_SHARE * (total.slices - total.yields)


def _edges(node: Node, window: Window, at_phases: bool) -> list[float]:
    first = max(min(rank.started for rank in node.ranks), window.start)
    last = min(max(rank.seen_until for rank in node.ranks), window.end)
    bounds = []
    for ranks in by_job(node.ranks).values():
        bounds += [min(r.started for r in ranks), max(r.seen_until for r in ranks)]
        if at_phases:
            bounds.append(max(r.timestamps.init_left or first for r in ranks))
            bounds.append(max(r.timestamps.finalize_entered or first for r in ranks))
    candidates = [(at, SHORTEST_S) for at in bounds] + [(s.at, USUAL_S) for s in node.samples]
    edges = [first]
    for time, least in sorted(candidates):
        if edges[-1] + least <= time <= last - least:
            edges.append(time)
    return [*edges, last] if last > first else []


def _samples_around(
    interval: Interval, times: list[float]
) -> Iterator[tuple[Sample, Sample, float]]:
    """Pairs of samples, each with its share of the interval. The outer pairs reach outwards."""
    if len(times) < 2:
        return
    first = min(max(bisect_left(times, interval.start), 1), len(times) - 1)
    last = min(max(bisect_left(times, interval.end), 1), len(times) - 1)
    samples = interval.node.samples
    for index in range(first, last + 1):
        low = interval.start if index == first else times[index - 1]
        high = interval.end if index == last else times[index]
        if high > low and times[index] > times[index - 1]:
            yield samples[index - 1], samples[index], (high - low) / interval.seconds


def _add_node_activity(interval: Interval, sample_times: list[float]) -> None:
    throttled: dict[str, Throttled] = {}
    for before, after, share in _samples_around(interval, sample_times):
        weight = share / (after.at - before.at)
        interval.overhead += max(0.0, after.overhead_s - before.overhead_s) * weight
        for rates, old, new in (
            (interval.idle, before.idle_ms, after.idle_ms),
            (interval.stolen, before.stolen_ms, after.stolen_ms),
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
    interval.throttled = [each for each in throttled.values() if each.share > 0]
    others_s, _ = time_used(interval.node.other_threads, interval.start, interval.end)
    interval.overhead += others_s / interval.seconds


def time_used(threads: list[Thread], start: float, end: float) -> tuple[float, float]:
    """The seconds that these threads ran, and that they waited for a CPU, between two times."""
    rows = [(thread.at(start), thread.at(end)) for thread in threads]
    return (
        sum(after.run_us - before.run_us for before, after in rows) / 1e6,
        sum(after.queue_us - before.queue_us for before, after in rows) / 1e6,
    )


def _active_threads(rank: Rank) -> list[Thread]:
    least_us = thresholds.NEGLIGIBLE_THREAD_CPUS * 1e6 * (rank.seen_until - rank.started)
    return [t for t in rank.threads if t.total.run_us + t.total.queue_us > least_us]


def intervals_of(node: Node, window: Window, *, at_phases: bool) -> Iterator[Interval]:
    """`at_phases` also cuts at the end of Init and at the start of Finalize."""
    if not node.ranks:
        return
    to_come = sorted(node.ranks, key=lambda rank: -rank.started)
    sample_times = [sample.at for sample in node.samples]
    live: list[tuple[Rank, Thread, Row]] = []
    for start, end in pairwise(_edges(node, window, at_phases)):
        while to_come and to_come[-1].started < end:
            rank = to_come.pop()
            live += [(rank, thread, thread.at(start)) for thread in _active_threads(rank)]
        interval, still_live = Interval(node, start, end), []
        for rank, thread, before in live:
            after = thread.at(end)
            if after.run_us > before.run_us or after.queue_us > before.queue_us:
                timed = _timed_spin(rank, thread, start, end) if thread.total.calls else None
                usage = usage_between(rank, thread, before, after, end - start, timed)
                interval.usages.append(usage)
            if rank.seen_until > end:
                still_live.append((rank, thread, after))
        live = still_live
        starting = {
            u.rank for u in interval.usages if (u.rank.timestamps.init_left or -inf) > start
        }
        interval.starves_agent = len(starting) > thresholds.STARTING_RANKS_PER_CPU * len(node.cpus)
        _add_node_activity(interval, sample_times)
        yield interval
