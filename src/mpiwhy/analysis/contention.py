"""Why threads waited for a CPU, interval by interval, and how much sooner they could have finished.

Each second of waiting gets one cause, so that one fault makes one finding. The cost is the time
that was spent, less the time that the work done in it needs once spinning is taken out.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise
from math import ceil, inf

from msgspec import Struct

from mpiwhy.analysis import thresholds
from mpiwhy.analysis.sched import (
    CodeSpin,
    Interval,
    Throttled,
    Usage,
    Window,
    code_spin_shares,
    intervals_of,
    sleeps_often,
    spin_without_yielding,
)
from mpiwhy.cpulist import Cpus, parse_cpus
from mpiwhy.model.run import Node, Rank, Run, Timestamps
from mpiwhy.model.thread import Thread

LARGE_JOB_RANKS = 1000  # from here on, cutting intervals at the phases too would slow the report


class Cause(Enum):
    QUOTA = auto()
    FOREIGN_LOAD = auto()
    PINNED_RANKS = auto()
    CONFINED_THREADS = auto()
    SURPLUS_THREADS = auto()
    SURPLUS_RANKS = auto()
    SIBLINGS = auto()
    UNEXPLAINED = auto()


class Contention(Struct, kw_only=True):
    """An interval in which threads waited for a CPU, with its cause and its cost."""

    cause: Cause
    interval: Interval
    usages: list[Usage]  # the busy threads that suffered
    present: list[Usage]  # all the busy threads that share `allowed`
    cpus: Cpus  # for which they waited
    allowed: Cpus
    cost_s: float
    spin_is_measured: bool = True
    busiest_rank_cpus: float = 0.0  # of useful work, where that was measured
    quota: Throttled | None = None

    @property
    def ranks(self) -> list[Rank]:
        return list(dict.fromkeys(usage.rank for usage in self.usages))


def cpus_of(usages: list[Usage]) -> Cpus:
    return frozenset().union(*{usage.cpus for usage in usages})


def ranks_by_mask(usages: list[Usage]) -> dict[Cpus, set[Rank]]:
    ranks: dict[Cpus, set[Rank]] = {}
    for usage in usages:
        ranks.setdefault(usage.cpus, set()).add(usage.rank)
    return ranks


def _is_busy(usage: Usage) -> bool:
    return usage.demand > thresholds.BUSY_THREAD_CPUS


def _hands_off(usage: Usage) -> bool:
    has_short_slices = usage.wakeups_per_s * thresholds.HAND_OFF_SLICE_US > usage.run * 1e6
    return has_short_slices and not usage.thread.pool.computes


def _sleeps_between_tasks(usage: Usage) -> bool:
    has_short_slices = usage.slices_per_s * thresholds.TASK_SLICE_US > usage.run * 1e6
    return has_short_slices and usage.thread.pool.computes and sleeps_often(usage.thread)


def _ranks_that_take_turns(usages: list[Usage]) -> set[Rank]:
    """Two threads that take turns wait behind each other, yet could not use a second CPU."""
    if not any(usage.thread.rows[-1].sleeps for usage in usages):
        return set()
    switching = [usage for usage in usages if _is_busy(usage) and _hands_off(usage)]
    ranks = {usage.rank for usage in switching if not usage.thread.main}
    return ranks & {usage.rank for usage in switching if sleeps_often(usage.thread)}


def is_pinned_briefly(times: Timestamps, thread: Thread, cpus: Cpus, at: float) -> bool:
    """By a library that probes a CPU in Init or Finalize, which no launch line would prevent."""
    is_in_init = (times.init_entered or inf) < at <= (times.init_left or inf)
    if not (is_in_init or (times.finalize_entered or inf) < at <= (times.finalize_left or inf)):
        return False
    brief_s = thresholds.BRIEF_PIN_S
    near = range(bisect_left(thread.times, at - brief_s), bisect_right(thread.times, at + brief_s))
    wider = [thread.times[each] for each in near if cpus < parse_cpus(thread.rows[each].cpus)]
    return any(before < at < after <= before + brief_s for before, after in pairwise(wider))


def _discount_harmless_waiting(interval: Interval) -> None:
    taking_turns = _ranks_that_take_turns(interval.usages)
    for usage in interval.usages:
        if (usage.rank in taking_turns and _hands_off(usage)) or is_pinned_briefly(
            usage.rank.timestamps, usage.thread, usage.cpus, interval.end
        ):
            usage.queue, usage.demand = 0.0, usage.run


@lru_cache(maxsize=64)  # most nodes and intervals have the same masks
def _nesting(masks: tuple[Cpus, ...]) -> dict[Cpus, list[Cpus]]:
    """For each mask and for their union, those that lie strictly inside."""
    return {
        mask: [inner for inner in masks if inner < mask]
        for mask in (*masks, frozenset().union(*masks))
    }


def _contenders(usages: list[Usage]) -> list[Usage]:
    """The threads inside each mask that holds more demand than CPUs."""
    demand: defaultdict[Cpus, float] = defaultdict(float)
    for usage in usages:
        demand[usage.cpus] += usage.demand
    nesting, margin = _nesting(tuple(filter(None, demand))), thresholds.OVERLOAD_CPUS
    overloaded = {
        mask
        for mask, within in nesting.items()
        if mask and demand[mask] + sum(demand[inner] for inner in within) > len(mask) + margin
    }
    inside: set[Cpus] = set()
    for mask in overloaded:
        # A wide mask that is overloaded only by a narrow one inside it has idle CPUs of its own.
        within = nesting[mask]
        relieved = demand[mask] + sum(min(demand[inner], len(inner)) for inner in within)
        if overloaded.isdisjoint(within) or relieved > len(mask) + margin:
            inside.update([mask], within)
    busy = [usage for usage in usages if usage.cpus in inside and _is_busy(usage)]
    least_run = thresholds.CONTENDER_RUN_SHARE * sum(u.run for u in busy) / max(len(busy), 1)
    return [usage for usage in busy if usage.run >= least_run]


class _CauseFinder:
    """For one interval, on one set of allowed CPUs."""

    def __init__(
        self, interval: Interval, usages: list[Usage], allowed: Cpus, code_spin: CodeSpin
    ) -> None:
        self._interval = interval
        self._usages = usages
        self._busy = list(filter(_is_busy, usages))
        self._allowed = allowed
        self._code_spin = code_spin

    def find(self) -> list[Contention]:
        if not self._busy:
            return []
        if throttled := self._throttled():
            return [throttled]
        if contenders := _contenders(self._usages):
            return self._pinned(contenders) or self._oversubscribed(contenders)
        return self._displaced()

    def _spin_share(self, usage: Usage) -> float:
        """Of its time outside MPI's calls."""
        thread, rank = usage.thread, usage.rank
        if thread.pool.only_polls:
            return 1.0
        # The samples of its code predate the cure.
        is_cured = 0 < rank.cured_at("pool-sleep") <= self._interval.start
        if is_cured and not any(each.pool.spins_at_work for each in rank.threads):
            return 0.0
        return self._code_spin.get((thread.pool, thread.main), 0.0)

    def _work(self, usage: Usage) -> float:
        in_yields = usage.yields_per_s * thresholds.YIELD_CPU_US / 1e6
        return max(0.0, usage.run - usage.mpi_spin - in_yields) * (1 - self._spin_share(usage))

    def _saving(self, usages: list[Usage], room: float) -> float:
        """The share of the interval saved if each thread had a CPU, as far as `room` goes."""
        work = list(map(self._work, usages))
        needed = max(sum(work) / max(room, 1.0), *work)
        in_use = sum(usage.run for usage in usages) / max(len(cpus_of(usages)), 1)
        active = max(in_use, *(usage.demand for usage in usages))
        return max(0.0, min(active - needed, sum(usage.queue for usage in usages)))

    def _blame(
        self, cause: Cause, usages: list[Usage], saving: float, cpus: Cpus | None = None
    ) -> Contention:
        return Contention(
            cause=cause,
            interval=self._interval,
            usages=usages,
            present=self._busy,
            cpus=cpus or cpus_of(usages),
            allowed=self._allowed,
            cost_s=saving * self._interval.seconds,
        )

    def _throttled(self) -> Contention | None:
        if not self._interval.throttled:
            return None
        cgroups = {cgroup for usage in self._busy for cgroup in usage.rank.process.quotas}
        quotas = (each for each in self._interval.throttled if each.cgroup in cgroups)
        quota = max(quotas, key=lambda each: each.share, default=None)
        if not quota or quota.share <= thresholds.THROTTLED_PERIOD_SHARE:
            return None
        held = [usage for usage in self._busy if quota.cgroup in usage.rank.process.quotas]
        could_run = min(sum(usage.demand for usage in held), len(cpus_of(held)))
        lost = max(u.demand for u in held) * (1 - sum(u.run for u in held) / could_run)
        if lost < thresholds.QUOTA_LOSS_SHARE and _contenders(self._usages):
            return None
        contention = self._blame(Cause.QUOTA, held, max(0.0, min(lost, quota.share)))
        contention.quota = quota
        return contention

    def _pinned(self, usages: list[Usage]) -> list[Contention]:
        cpus = cpus_of(usages)
        elsewhere = self._allowed - cpus
        excess = sum(usage.demand for usage in usages) - len(cpus)
        enough = max(thresholds.IDLE_CPUS, thresholds.RELIEF_SHARE * min(len(cpus), excess))
        if (idle := self._interval.idle_on(elsewhere)) >= enough:
            is_shared = len({usage.rank for usage in usages}) > len(cpus) or any(
                len(ranks) > len(mask) for mask, ranks in ranks_by_mask(usages).items()
            )
            cause = Cause.PINNED_RANKS if is_shared else Cause.CONFINED_THREADS
            return [self._blame(cause, usages, self._saving(usages, len(cpus) + idle))]
        if (foreign := self._interval.foreign_on(elsewhere)) >= enough:
            saving = self._saving(usages, len(cpus) + foreign)
            return [self._blame(Cause.FOREIGN_LOAD, usages, saving, elsewhere)]
        return []

    def _oversubscribed(self, usages: list[Usage]) -> list[Contention]:
        cpus, ranks = len(cpus_of(usages)), len({usage.rank for usage in usages})
        found, left = [], self._saving(usages, cpus)
        if (foreign := self._interval.foreign_on(cpus_of(usages))) > thresholds.FOREIGN_LOAD_CPUS:
            taken = min(left, foreign / cpus)
            found.append(self._blame(Cause.FOREIGN_LOAD, usages, taken))
            left -= taken
        mpi_spin = spin_without_yielding(usages)
        if sum(not usage.thread.pool.is_service for usage in usages) > ranks:
            found.append(self._surplus_threads(usages, left, mpi_spin if ranks > cpus else 0.0))
            left = max(0.0, left - found[-1].cost_s / self._interval.seconds)
        if ranks > cpus:
            # Ranks that yield stay runnable, so the CPU with the most of them still sets the pace.
            work = sum(map(self._work, usages)) / ranks * ceil(ranks / cpus)
            saving = min(left, mpi_spin / cpus, max(usage.demand for usage in usages) - work)
            found.append(self._blame(Cause.SURPLUS_RANKS, usages, max(0.0, saving)))
        return found

    def _surplus_threads(self, usages: list[Usage], most: float, of_ranks: float) -> Contention:
        """`of_ranks` is the spinning that surplus ranks are blamed for."""
        saving, wasted = 0.0, sum(usage.run - self._work(usage) for usage in usages)
        if wasted > 0:
            saving = min(most, wasted / len(cpus_of(usages))) * (1 - of_ranks / wasted)
        pools = {usage.thread.pool for usage in usages if not usage.thread.pool.only_polls}
        is_unmeasured = any(pool.spins and (pool, False) not in self._code_spin for pool in pools)
        if is_unmeasured and not any(map(_sleeps_between_tasks, usages)):
            # The truth lies between nothing and the whole interval.
            guess = sum(usage.queue for usage in usages) / len(usages)
            contention = self._blame(Cause.SURPLUS_THREADS, usages, max(saving, guess))
            contention.spin_is_measured = False
            return contention
        work: defaultdict[Rank, float] = defaultdict(float)
        for usage in usages:
            work[usage.rank] += self._work(usage)
        contention = self._blame(Cause.SURPLUS_THREADS, usages, saving)
        contention.busiest_rank_cpus = max(work.values())
        return contention

    def _displaced(self) -> list[Contention]:
        """Threads that would fit their masks, and wait all the same."""
        interval = self._interval
        waiting = [
            usage
            for usage in self._busy
            if usage.queue > thresholds.WAITING_CPUS
            # Nobody waits for a rank that is already in Finalize.
            and (usage.rank.timestamps.finalize_entered or inf) > interval.start
        ]
        if not waiting:
            return []
        cpus, saving = cpus_of(waiting), self._saving(waiting, len(waiting))
        if (foreign := interval.foreign_on(cpus)) > thresholds.FOREIGN_LOAD_CPUS:
            return [self._blame(Cause.FOREIGN_LOAD, waiting, min(saving, foreign))]
        on_cpu = Counter(usage.last_cpu for usage in waiting if usage.last_cpu >= 0)
        stacked = [
            u for u in waiting if on_cpu[u.last_cpu] > 1 and u.queue > thresholds.STACKED_WAIT_CPUS
        ]
        idle = interval.idle_on(cpus)
        if len({usage.rank for usage in stacked}) > 1 and idle > thresholds.IDLE_CPUS:
            shared = frozenset(usage.last_cpu for usage in stacked)
            return [self._blame(Cause.PINNED_RANKS, stacked, saving, shared)]
        ours = interval.overhead if idle < thresholds.IDLE_CPUS else 0.0
        return [self._blame(Cause.UNEXPLAINED, waiting, max(0.0, saving - ours))]


def _has_waited(thread: Thread) -> bool:
    total = thread.total
    return total.queue_us > thresholds.NOISE_WAIT_SHARE * total.run_us + thresholds.NOISE_WAIT_US


def _contention_on(node: Node, window: Window, at_phases: bool) -> Iterator[Contention]:
    threads = [thread for rank in node.ranks for thread in rank.threads]
    if not any(map(_has_waited, threads)):
        return
    code_spin = code_spin_shares(threads)
    for interval in intervals_of(node, window, at_phases=at_phases):
        _discount_harmless_waiting(interval)
        if sum(usage.queue for usage in interval.usages) < thresholds.WAITING_CPUS:
            continue
        by_allowed: dict[Cpus, list[Usage]] = {}
        for usage in interval.usages:
            by_allowed.setdefault(usage.rank.allowed_cpus, []).append(usage)
        for cpus, usages in by_allowed.items():
            yield from _CauseFinder(interval, usages, cpus | cpus_of(usages), code_spin).find()


def find_contention(run: Run, window: Window) -> list[Contention]:
    at_phases = sum(len(node.ranks) for node in run.nodes) < LARGE_JOB_RANKS * len(run.jobs)
    return [each for node in run.nodes for each in _contention_on(node, window, at_phases)]
