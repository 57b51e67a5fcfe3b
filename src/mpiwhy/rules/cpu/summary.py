"""All the episodes of one cause, summed up for the rule that reports it."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from mpiwhy import wording
from mpiwhy.analysis.episode import Cause, Contention
from mpiwhy.analysis.usage import Usage, spins_without_yielding
from mpiwhy.cpulist import format_list
from mpiwhy.launchers.base import Launcher
from mpiwhy.launchers.launch import Remedy
from mpiwhy.launchers.rewrite import launcher_of
from mpiwhy.libraries.thread_pools import SERVICES, Pool
from mpiwhy.model.run import Job, Rank
from mpiwhy.placement.remedy import Load, balance
from mpiwhy.recording.records import Gap
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.finding import Finding, Fix, locate
from mpiwhy.rules.fixes import fixes_for
from mpiwhy.topology.machine import machine_of

MINOR = 0.05  # of the cost: less than this does not implicate a node
MOST_CPU_GROUPS = 4


def threads_by_pool(usages: Iterable[Usage]) -> dict[Pool, int]:
    """The most busy threads that each pool had in one rank, the rank's main thread included."""
    counts = Counter((u.thread.pool, u.rank) for u in usages if not u.thread.main)
    mains = {usage.rank for usage in usages if usage.thread.main}
    most: dict[Pool, int] = {}
    for (pool, rank), workers in counts.most_common():
        most[pool] = max(most.get(pool, 0), workers + (rank in mains or pool.computes))
    return {pool: size for pool, size in most.items() if size > 1 and pool not in SERVICES}


def rebalanced(load: Load) -> Remedy:
    return balance(load, move=False)


def moved(load: Load) -> Remedy:
    return balance(load, move=True)


def unbound(load: Load) -> Remedy:
    return moved(replace(load, may_bind=False))


def _weight(episode: Contention) -> float:
    return episode.cost_s + 0.01 * episode.stretch.seconds


def _major(episodes: list[Contention], key: Callable[[Contention], object]) -> list[Contention]:
    weights: dict[object, float] = {}
    for episode in episodes:
        weights[key(episode)] = weights.get(key(episode), 0.0) + _weight(episode)
    least = MINOR * max(weights.values())
    return [episode for episode in episodes if weights[key(episode)] >= least]


@dataclass
class ContentionSummary:
    scene: RuleContext
    episodes: list[Contention]

    @cached_property
    def typical(self) -> Contention:
        """The costliest episode of the shape that cost most."""

        def shape(episode: Contention) -> tuple[int, int]:
            return len(episode.usages), len(episode.cpus)

        weights: dict[tuple[int, int], float] = {}
        for episode in self.episodes:
            weights[shape(episode)] = weights.get(shape(episode), 0.0) + _weight(episode)
        return max(self.episodes, key=lambda episode: (weights[shape(episode)], _weight(episode)))

    @cached_property
    def ranks(self) -> list[Rank]:
        return list(dict.fromkeys(rank for episode in self.episodes for rank in episode.ranks))

    @cached_property
    def launcher(self) -> Launcher:
        rank = self.typical.usages[0].rank  # its node may have had other variables than rank 0's
        return launcher_of(replace(rank.job.launch, settings=rank.process.settings))

    @property
    def jobs_at_once(self) -> int:
        return len({usage.rank.job for usage in self.typical.usages})

    def _longest_on_a_node(self, amount: Callable[[Contention], float]) -> float:
        # The nodes of a job wait for each other, so their losses overlap.
        totals: dict[str, float] = {}
        for episode in self.episodes:
            host = episode.stretch.node.host
            totals[host] = totals.get(host, 0.0) + amount(episode)
        return min(max(totals.values()), self.scene.seconds)

    @cached_property
    def cost_s(self) -> float:
        return self._longest_on_a_node(lambda episode: episode.cost_s)

    @cached_property
    def lasted_s(self) -> float:
        return self._longest_on_a_node(lambda episode: episode.stretch.seconds)

    def mean(self, amount: Callable[[Contention], float]) -> float:
        """Over time, on the typical node."""
        episodes = [e for e in self.episodes if e.stretch.node is self.typical.stretch.node]
        return sum(amount(e) * e.stretch.seconds for e in episodes) / sum(
            e.stretch.seconds for e in episodes
        )

    @cached_property
    def queue_share(self) -> float:
        return self.mean(lambda e: sum(usage.queue for usage in e.usages) / len(e.usages))

    @cached_property
    def mpi_spin_share(self) -> float:
        return self.mean(
            lambda e: sum(u.mpi_spin for u in e.usages) / (sum(u.run for u in e.usages) or 1)
        )

    @cached_property
    def busiest_rank_cpus(self) -> float:
        return self.mean(lambda episode: episode.busiest_rank_cpus)

    @cached_property
    def foreign_cpus(self) -> float:
        return self.mean(lambda episode: episode.stretch.foreign_on(episode.allowed))

    @cached_property
    def idle_cpus(self) -> float:
        return self.mean(lambda episode: episode.stretch.idle_on(episode.allowed))

    def loads(self) -> list[tuple[Job, Load]]:
        """For each job what it met in its worst episode, the costliest job first."""
        worst: dict[Job, Contention] = {}
        for episode in [self.typical, *sorted(self.episodes, key=_weight, reverse=True)]:
            for job in {usage.rank.job for usage in episode.usages}:
                worst.setdefault(job, episode)
        return [(job, self._load(job, episode)) for job, episode in worst.items()]

    def _load(self, job: Job, episode: Contention) -> Load:
        node, own = episode.stretch.node, [u for u in episode.present if u.rank.job is job]
        cpuset = own[0].rank.process.cpuset
        whole = format_list(episode.allowed) in (cpuset, format_list(episode.stretch.idle))
        whole |= job.launch.launcher is not None and job.launch.launcher.name == "srun"
        return Load(
            launch=job.launch,
            ranks=max(len({usage.rank for usage in episode.present}), job.launch.ranks_per_host),
            machine=machine_of(node.topology, episode.allowed),
            threads=threads_by_pool(own),
            settings=own[0].rank.process.settings,
            spins=spins_without_yielding(own),
            busiest_rank_cpus=self.busiest_rank_cpus,
            # A variable reaches every launch of a script, and binding ignores mpiwhy's own mask.
            may_bind=len(self.scene.run.jobs) == 1 and whole and job.launch.launcher is not None,
        )

    def fixes(self, *choices: Callable[[Load], Remedy]) -> list[Fix]:
        """One for each way to choose a job's remedy, unless it would change nothing."""
        loads = self.loads()
        plans = ([(job, choose(load)) for job, load in loads] for choose in choices)
        return [fix for plan in plans for fix in fixes_for(self.scene.run, plan)]

    def cpu_map(self) -> str:
        """`cpu 0  ranks 0-4  100% busy`, for each group of CPUs that have the same ranks."""
        episode = self.typical
        several_jobs = len({usage.rank.job for usage in episode.present}) > 1
        ranks_in: dict[frozenset[int], set[Rank]] = {}
        for usage in episode.present:
            ranks_in.setdefault(usage.cpus, set()).add(usage.rank)
        groups: dict[frozenset[Rank], list[int]] = {}
        for cpu in sorted(episode.allowed):
            ranks = frozenset().union(*(ranks for mask, ranks in ranks_in.items() if cpu in mask))
            groups.setdefault(ranks, []).append(cpu)
        cells = []
        for ranks, cpus in sorted(
            groups.items(), key=lambda g: (bool(g[0]) and g[1][0] not in episode.cpus, not g[0])
        )[:MOST_CPU_GROUPS]:
            if not ranks:
                who = "no rank"
            elif several_jobs:
                who = wording.numbered("job", {rank.job.number for rank in ranks})
            else:
                who = wording.numbered("rank", {rank.number for rank in ranks})
            busy = 1 - episode.stretch.idle_on(frozenset(cpus)) / len(cpus)
            cells.append(f"cpu {format_list(cpus)}: {who}, {wording.percent(busy)} busy")
        more = ["..."] if len(groups) > MOST_CPU_GROUPS else []
        others = wording.percent(self.foreign_cpus / len(episode.allowed))
        return " | ".join([*cells, *more, f"other processes {others}"])

    def finding(
        self,
        rule: str,
        *,
        summary: str,
        observed: str,
        why: str,
        fixes: list[Fix],
        **evidence: object,
    ) -> Finding:
        episode = self.typical
        return Finding(
            rule=rule,
            severity=self.scene.severity(self.cost_s),
            where=locate(self.ranks),
            summary=summary,
            cost_s=round(self.cost_s, 3),
            evidence={
                "lasted_s": round(self.lasted_s, 3),
                "busy_ranks": len(episode.ranks),
                "busy_threads": len(episode.usages),
                "cpus": sorted(episode.cpus),
                "allowed_cpus": sorted(episode.allowed),
                "queue_share": round(self.queue_share, 3),
                "mpi_spin_share": round(self.mpi_spin_share, 3),
                "idle_cpus": round(self.idle_cpus, 2),
                "foreign_cpus": round(self.foreign_cpus, 2),
                **evidence,
            },
            observations=[observed, self.cpu_map()],
            why=why,
            fixes=fixes,
        )


def trouble_from(scene: RuleContext, episodes: list[Contention]) -> ContentionSummary | None:
    if not episodes:
        return None
    trouble = ContentionSummary(scene, _major(episodes, lambda episode: episode.stretch.node.host))
    # That a job is oversubscribed is worth knowing even where it costs nothing.
    is_crowding = episodes[0].cause in (Cause.SURPLUS_RANKS, Cause.SURPLUS_THREADS)
    return trouble if scene.worth_saying(trouble.cost_s, trouble.lasted_s * is_crowding) else None


def trouble_of(scene: RuleContext, cause: Cause) -> ContentionSummary | None:
    return trouble_from(scene, [episode for episode in scene.episodes if episode.cause is cause])


def unexplained(scene: RuleContext) -> list[Gap]:
    """Costly waiting for CPUs that no rule accounts for."""
    trouble = trouble_of(scene, Cause.UNEXPLAINED)
    if not trouble or scene.severity(trouble.cost_s) != "problem":
        return []
    cause = (
        f"they waited for a CPU {wording.percent(trouble.queue_share)} of the time, "
        "though their masks had room and no other process took it"
    )
    remedy = "Look for a CPU quota outside this container, or an overloaded virtual machine."
    return [Gap("why the ranks queued", cause, remedy)]
