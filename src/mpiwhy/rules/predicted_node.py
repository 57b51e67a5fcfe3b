"""Ranks with their masks and threads on one machine, before they run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mpiwhy.launchers.launch import Launch, Remedy
from mpiwhy.libraries import thread_pools
from mpiwhy.placement.predict import LocalRank
from mpiwhy.placement.remedy import Load
from mpiwhy.rules.finding import Finding, Fix, Where
from mpiwhy.rules.fixes import launch_fixes
from mpiwhy.topology.machine import Cpus, Machine


@dataclass
class Layout:
    machine: Machine
    ranks: Sequence[LocalRank]
    yields: bool | None
    launch: Launch
    command: list[str]
    host: str
    may_bind: bool = True
    why_bound: str | None = None

    @property
    def settings(self) -> dict[str, str]:
        return dict(self.launch.caller_settings)

    @cached_property
    def by_mask(self) -> dict[Cpus, list[LocalRank]]:
        groups: dict[Cpus, list[LocalRank]] = {}
        for rank in self.ranks:
            groups.setdefault(rank.cpus, []).append(rank)
        return groups

    @cached_property
    def inside(self) -> dict[Cpus, list[LocalRank]]:
        """For each mask, the ranks that cannot leave it."""
        starting: dict[int, list[Cpus]] = {}
        for mask in self.by_mask:
            starting.setdefault(min(mask), []).append(mask)
        return {
            mask: [
                rank
                for cpu in mask
                for other in starting.get(cpu, ())
                if other <= mask
                for rank in self.by_mask[other]
            ]
            for mask in (*self.by_mask, self.used)
        }

    @cached_property
    def used(self) -> Cpus:
        return frozenset().union(*self.by_mask)

    def overfull(self, count_threads: bool) -> list[Cpus]:
        """The masks with more demand than CPUs, the worst first."""
        loads = {
            mask: (threads_of(ranks) if count_threads else len(ranks)) / len(mask)
            for mask, ranks in self.inside.items()
        }
        return sorted((m for m in loads if loads[m] > 1), key=lambda m: (-loads[m], len(m)))

    def ranks_in(self, masks: Sequence[Cpus]) -> list[LocalRank]:
        return list({rank.number: rank for mask in masks for rank in self.inside[mask]}.values())

    @property
    def load(self) -> Load:
        sizes: Counter[thread_pools.Pool] = Counter()
        for ranks in self.by_mask.values():
            for rank in ranks:
                sizes |= Counter(rank.pools)
        return Load(
            launch=self.launch,
            ranks=len(self.ranks),
            machine=self.machine,
            threads={pool: size for pool, size in sizes.items() if size > 1 or pool.sized_by},
            settings=self.launch.settings,
            spins=not self.yields,
            busiest_rank_cpus=1.0,
            may_bind=self.may_bind and self.launch.launcher is not None,
        )

    def fixes(self, remedy: Remedy) -> list[Fix]:
        return launch_fixes(self, [(self.launch, remedy)])

    def finding(
        self,
        rule: str,
        ranks: Sequence[LocalRank],
        summary: str,
        why: str,
        fixes: list[Fix],
        is_problem: bool = True,
    ) -> Finding:
        return Finding(
            rule=rule,
            severity="problem" if is_problem else "note",
            basis="predicted",
            where=[Where(0, [self.host], sorted(rank.number for rank in ranks))],
            summary=summary,
            cost_s=None,
            evidence={
                "ranks": len(ranks),
                "threads": threads_of(ranks),
                "cpus": sorted(frozenset().union(*{rank.cpus for rank in ranks})),
                "allowed_cpus": sorted(self.machine.allowed),
                "quota_cpus": self.machine.quota_cpus,
                "yields": self.yields,
            },
            observations=[],
            why=why,
            fixes=fixes,
        )


def threads_of(ranks: Sequence[LocalRank]) -> int:
    return sum(rank.threads for rank in ranks)
