"""Why threads queued for a CPU, stretch by stretch, and how much sooner they could have finished.

Each second of queueing gets one cause, so that one fault makes one finding. The cost is the time
that was spent, less the time that the work done in it needs once spinning is taken out.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache

from mpiwhy.analysis.episode import IDLE_CPU, Cause, Contention
from mpiwhy.analysis.intervals import Interval, Window, stretches
from mpiwhy.analysis.usage import (
    Usage,
    code_spin_shares,
    hands_off,
    sleeps_between_tasks,
    spin_without_yielding,
    yield_cpu,
)
from mpiwhy.libraries import thread_pools
from mpiwhy.model.masks import is_pinned_in_passing
from mpiwhy.model.run import Cpus, Node, Rank, Run

BUSY = 0.15  # of a CPU: wanted by a thread, queued for by a job, or taken by other processes
THROTTLED_PERIODS = 0.05


def _union(usages: list[Usage]) -> Cpus:
    return frozenset().union(*{usage.cpus for usage in usages})


def _discount_hand_offs(usages: list[Usage]) -> None:
    """Two threads that take turns queue behind each other, yet could not use a second CPU."""
    if not any(usage.thread.rows[-1].sleeps for usage in usages):
        return
    switching = [usage for usage in usages if usage.demand > BUSY and hands_off(usage)]
    ranks = {usage.rank for usage in switching if not usage.thread.main}
    ranks &= {usage.rank for usage in switching if usage.thread.sleeps_often}
    for usage in usages if ranks else ():
        if usage.rank in ranks and hands_off(usage):
            usage.queue, usage.demand = 0.0, usage.run


def _discount_passing_pins(stretch: Interval) -> None:
    """A library made them, so no launch line would spare that queueing."""
    for usage in stretch.usages:
        if is_pinned_in_passing(usage.rank, usage.thread, usage.cpus, stretch.end):
            usage.queue, usage.demand = 0.0, usage.run


@lru_cache(maxsize=64)  # most nodes and stretches have the same masks
def _nesting(masks: tuple[Cpus, ...]) -> dict[Cpus, list[Cpus]]:
    """For each mask and for their union, those that lie strictly inside."""
    return {
        mask: [inner for inner in masks if inner < mask]
        for mask in (*masks, frozenset().union(*masks))
    }


def _crowded(usages: list[Usage]) -> list[Usage]:
    """The threads inside each mask that holds more demand than CPUs."""
    demand: defaultdict[Cpus, float] = defaultdict(float)
    for usage in usages:
        demand[usage.cpus] += usage.demand
    nesting = _nesting(tuple(filter(None, demand)))
    overloaded = {
        mask
        for mask, within in nesting.items()
        if mask and demand[mask] + sum(demand[inner] for inner in within) > len(mask) + BUSY
    }
    inside: set[Cpus] = set()
    for mask in overloaded:
        # A wide mask that is overloaded only by a narrow one inside it has idle CPUs of its own.
        within = nesting[mask]
        relieved = demand[mask] + sum(min(demand[inner], len(inner)) for inner in within)
        if overloaded.isdisjoint(within) or relieved > len(mask) + BUSY:
            inside.update([mask], within)
    wanting = [usage for usage in usages if usage.cpus in inside and usage.demand > BUSY]
    # In a long queue even a thread that wakes for a moment waits most of the time.
    least_run = BUSY * sum(usage.run for usage in wanting) / max(len(wanting), 1)
    return [usage for usage in wanting if usage.run >= least_run]


class _Judge:
    """One stretch, on one set of allowed CPUs."""

    def __init__(
        self,
        stretch: Interval,
        usages: list[Usage],
        allowed: Cpus,
        code_spin: dict[tuple[thread_pools.Pool, bool], float],
    ) -> None:
        self.stretch = stretch
        self.usages = usages
        self.busy = [usage for usage in usages if usage.demand > BUSY]
        self.allowed = allowed
        self.code_spin = code_spin

    def _has_stopped_spinning(self, usage: Usage) -> bool:
        """By the cure, which the samples of its code predate. OpenBLAS also spins as it works."""
        if not 0 < usage.rank.cured_at("pool-sleep") <= self.stretch.start:
            return False
        return usage.thread.pool != thread_pools.MPI and all(
            thread.pool != thread_pools.OPENBLAS for thread in usage.rank.threads
        )

    def _code_spin(self, usage: Usage) -> float:
        if self._has_stopped_spinning(usage):
            return 0.0
        thread = usage.thread
        return (
            1.0
            if thread.pool == thread_pools.MPI
            else self.code_spin.get((thread.pool, thread.main), 0.0)
        )

    def work(self, usage: Usage) -> float:
        awake = usage.run - usage.mpi_spin - (yield_cpu(usage) if usage.yields_per_s else 0.0)
        return awake * (1 - self._code_spin(usage))

    def saving(self, usages: list[Usage], room: float) -> float:
        """The share of the stretch saved if each thread had a CPU, as far as `room` goes."""
        work = [self.work(usage) for usage in usages]
        needed = max(sum(work) / max(room, 1.0), *work)
        in_use = sum(usage.run for usage in usages) / max(len(_union(usages)), 1)
        active = max(in_use, *(usage.demand for usage in usages))
        return max(0.0, min(active - needed, sum(usage.queue for usage in usages)))

    def episode(self, cause: Cause, usages: list[Usage], saving: float) -> Contention:
        cost_s = saving * self.stretch.seconds
        return Contention(
            cause, self.stretch, usages, self.busy, _union(usages), self.allowed, cost_s
        )

    def episodes(self) -> list[Contention]:
        if not self.busy:
            return []
        if throttled := self._throttled():
            return [throttled]
        crowd = _crowded(self.usages)
        if crowd:
            return self._pinned(crowd) or self._oversubscribed(crowd)
        return self._displaced()

    def _throttled(self) -> Contention | None:
        cgroups = {cgroup for usage in self.busy for cgroup in usage.rank.process.quotas}
        quotas = [
            t for t in self.stretch.throttled if t.cgroup in cgroups and t.share > THROTTLED_PERIODS
        ]
        if not quotas:
            return None
        quota = max(quotas, key=lambda each: each.share)
        held = [usage for usage in self.busy if quota.cgroup in usage.rank.process.quotas]
        could_run = min(sum(usage.demand for usage in held), len(_union(held)))
        lost = max(usage.demand for usage in held) * (
            1 - sum(usage.run for usage in held) / could_run
        )
        if lost < BUSY and _crowded(self.usages):  # it only grazed the quota
            return None
        episode = self.episode(Cause.QUOTA, held, max(0.0, min(lost, quota.share)))
        episode.quota = quota
        return episode

    def _pinned(self, crowd: list[Usage]) -> list[Contention]:
        cpus = _union(crowd)
        elsewhere = self.allowed - cpus
        excess = sum(usage.demand for usage in crowd) - len(cpus)
        enough = max(IDLE_CPU, min(len(cpus), excess) / 4)
        if (idle := self.stretch.idle_on(elsewhere)) >= enough:
            ranks_in: dict[Cpus, set[Rank]] = {}
            for usage in crowd:
                ranks_in.setdefault(usage.cpus, set()).add(usage.rank)
            shared = len({usage.rank for usage in crowd}) > len(cpus) or any(
                len(ranks) > len(mask) for mask, ranks in ranks_in.items()
            )
            cause = Cause.PINNED_RANKS if shared else Cause.CONFINED_THREADS
            return [self.episode(cause, crowd, self.saving(crowd, len(cpus) + idle))]
        if (foreign := self.stretch.foreign_on(elsewhere)) >= enough:
            episode = self.episode(
                Cause.FOREIGN_LOAD, crowd, self.saving(crowd, len(cpus) + foreign)
            )
            episode.cpus = elsewhere
            return [episode]
        return []

    def _oversubscribed(self, crowd: list[Usage]) -> list[Contention]:
        cpus = len(_union(crowd))
        ranks = len({usage.rank for usage in crowd})
        episodes, left = [], self.saving(crowd, cpus)
        if (foreign := self.stretch.foreign_on(_union(crowd))) > BUSY:
            taken = min(left, foreign / cpus)
            episodes.append(self.episode(Cause.FOREIGN_LOAD, crowd, taken))
            left -= taken
        mpi_spin = spin_without_yielding(crowd)
        if sum(usage.thread.pool not in thread_pools.SERVICES for usage in crowd) > ranks:
            threads = self._surplus_threads(crowd, left, mpi_spin if ranks > cpus else 0.0)
            episodes.append(threads)
            left = max(0.0, left - threads.cost_s / self.stretch.seconds)
        if ranks > cpus:
            # Ranks that yield stay runnable, so the CPU with the most of them still sets the pace.
            work = sum(map(self.work, crowd)) / ranks * -(-ranks // cpus)
            saving = min(left, mpi_spin / cpus, max(usage.demand for usage in crowd) - work)
            episodes.append(self.episode(Cause.SURPLUS_RANKS, crowd, max(0.0, saving)))
        return episodes

    def _surplus_threads(
        self, crowd: list[Usage], saving: float, owed_to_ranks: float
    ) -> Contention:
        wasted = sum(usage.run - self.work(usage) for usage in crowd)
        unmeasured = [
            usage.thread.pool
            for usage in crowd
            if usage.thread.pool.spins and (usage.thread.pool, False) not in self.code_spin
        ]
        if wasted > 0:
            saving = min(saving, wasted / len(_union(crowd))) * (1 - owed_to_ranks / wasted)
        else:
            saving = 0.0
        if any(pool != thread_pools.MPI for pool in unmeasured) and not any(
            sleeps_between_tasks(usage) for usage in crowd
        ):
            # The truth lies between nothing and the whole stretch.
            guess = sum(usage.queue for usage in crowd) / len(crowd)
            episode = self.episode(Cause.SURPLUS_THREADS, crowd, max(saving, guess))
            episode.spin_is_measured = False
            return episode
        work: dict[Rank, float] = {}
        for usage in crowd:
            work[usage.rank] = work.get(usage.rank, 0.0) + self.work(usage)
        episode = self.episode(Cause.SURPLUS_THREADS, crowd, saving)
        episode.busiest_rank_cpus = max(work.values())
        return episode

    def _displaced(self) -> list[Contention]:
        """Threads that would fit their masks, and queue all the same."""
        queueing = [
            usage
            for usage in self.busy
            if usage.queue > BUSY / 2  # nobody waits for a rank that is already in Finalize
            and usage.rank.moments.get("finalize_entered", self.stretch.end) > self.stretch.start
        ]
        if not queueing:
            return []
        cpus = _union(queueing)
        saving = self.saving(queueing, len(queueing))
        if (foreign := self.stretch.foreign_on(cpus)) > BUSY:
            return [self.episode(Cause.FOREIGN_LOAD, queueing, min(saving, foreign))]
        on_cpu = Counter(usage.last_cpu for usage in queueing if usage.last_cpu >= 0)
        stacked = [
            usage for usage in queueing if on_cpu[usage.last_cpu] > 1 and usage.queue > 2 * BUSY
        ]
        if len({usage.rank for usage in stacked}) > 1 and self.stretch.idle_on(cpus) > IDLE_CPU:
            episode = self.episode(Cause.PINNED_RANKS, stacked, saving)
            episode.cpus = frozenset(usage.last_cpu for usage in stacked)
            return [episode]
        ours = self.stretch.overhead if self.stretch.idle_on(cpus) < IDLE_CPU else 0.0
        return [self.episode(Cause.UNEXPLAINED, queueing, max(0.0, saving - ours))]


def _episodes_on(node: Node, window: Window, finely: bool) -> Iterator[Contention]:
    threads = [thread for rank in node.ranks for thread in rank.threads]
    if not any(thread.total.queue_us > 0.01 * thread.total.run_us + 10_000 for thread in threads):
        return
    code_spin = code_spin_shares(threads)
    allowed = {rank: rank.allowed_cpus for rank in node.ranks}
    for stretch in stretches(node, window, finely):
        _discount_hand_offs(stretch.usages)
        _discount_passing_pins(stretch)
        if sum(usage.queue for usage in stretch.usages) < BUSY / 2:
            continue
        domains: dict[Cpus, list[Usage]] = {}
        for usage in stretch.usages:
            domains.setdefault(allowed[usage.rank], []).append(usage)
        for cpus, usages in domains.items():
            yield from _Judge(stretch, usages, cpus | _union(usages), code_spin).episodes()


def find_episodes(run: Run, window: Window) -> list[Contention]:
    finely = sum(len(node.ranks) for node in run.nodes) < 1000 * len(run.jobs)
    return [episode for node in run.nodes for episode in _episodes_on(node, window, finely)]
