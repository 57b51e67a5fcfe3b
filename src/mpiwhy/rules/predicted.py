"""Judges a layout before it runs: do the ranks and their threads fit their CPUs?

The masks may be predicted, as by `check`, or read from live ranks. What the threads will do is not
known, so every thread counts as busy, and no finding has a cost.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from mpiwhy import wording
from mpiwhy.launchers.launch import Launch, Remedy
from mpiwhy.launchers.rewrite import launcher_of, pinning_wrapper, places_memory
from mpiwhy.libraries import mpi, thread_pools
from mpiwhy.placement.planner import most_threads
from mpiwhy.placement.predict import LocalRank
from mpiwhy.placement.remedy import balance
from mpiwhy.rules.cpu import (
    busy_wait,
    confined_threads,
    cpu_quota,
    numa_placement,
    shared_cores,
    smt_sharing,
    thread_oversubscription,
)
from mpiwhy.rules.finding import Finding, Fix
from mpiwhy.rules.predicted_node import Layout, threads_of
from mpiwhy.topology.machine import Machine

_ROUNDING = 1e-6


def _why_pinned(layout: Layout) -> str:
    if wrapper := pinning_wrapper(layout.command, layout.launch):
        return f"`{wording.shorten(wrapper, 120)}` confines the ranks."
    bound = layout.why_bound or launcher_of(layout.launch).why_bound()
    return wording.sentence(bound) if bound else "The masks are set before the program starts."


def _why_so_many(layout: Layout, rank: LocalRank) -> str:
    pool = max(rank.pools, key=lambda each: rank.pools[each])
    if not pool.sized_by:
        return f"Each rank starts {wording.count(rank.threads, 'thread')}."
    if setting := thread_pools.size_setting(pool, layout.launch.settings):
        return f"{setting} sizes {pool.name} in every rank."
    if rank.threads not in (len(rank.cpus), layout.machine.count_cores(rank.cpus)):
        return f"{pool.name} has {rank.threads} threads in each rank."
    return f"{pool.name} starts {pool.default_size}, with no regard to other ranks."


def _moving_fixes(layout: Layout) -> list[Fix]:
    load = layout.load
    remedy = balance(load, move=True)
    if remedy.cores_per_rank and load.cpus > load.cores:  # or they would grow onto the siblings
        unsized = [
            p
            for p in load.threads
            if p.sized_by and not thread_pools.size_setting(p, load.settings)
        ]
        remedy = replace(
            remedy, threads={**remedy.threads, **dict.fromkeys(unsized, remedy.cores_per_rank)}
        )
    return layout.fixes(remedy) or [Fix("Give each rank CPUs of its own")]


def _quota(layout: Layout) -> Finding | None:
    quota, wanted = layout.machine.quota_cpus, min(threads_of(layout.ranks), len(layout.used))
    if not quota or wanted <= quota + _ROUNDING:
        return None
    smaller_pools = balance(replace(layout.load, spins=False, settings={}), move=False)
    return layout.finding(
        cpu_quota.NAME,
        layout.ranks,
        f"a quota of {quota:g} CPU{'s' * (quota > 1)} would throttle "
        f"{wording.count(threads_of(layout.ranks), 'busy thread')}",
        f"Launchers and thread pools count CPUs, and see {len(layout.machine.allowed)}.",
        [*layout.fixes(smaller_pools), Fix(f"Raise the quota to {wording.count(wanted, 'CPU')}")],
    )


def _surplus_ranks(layout: Layout) -> Finding | None:
    ranks, cpus = len(layout.ranks), len(layout.machine.allowed)
    if ranks <= cpus:
        return None
    crowd = f"{ranks} ranks would share {wording.count(cpus, 'CPU')}"
    if layout.yields:
        why = "They yield while they wait, so this costs little."
        return layout.finding(busy_wait.NAME, layout.ranks, crowd, why, [], is_problem=False)
    fixes = layout.fixes(balance(layout.load, move=layout.used != layout.machine.allowed))
    if not mpi.yield_switch(layout.launch.library):
        fixes.append(Fix(f"Run at most {wording.count(cpus, 'rank')} on this node"))
    is_known = layout.yields is not None
    return layout.finding(
        busy_wait.NAME,
        layout.ranks,
        crowd + (" and spin without yielding" if is_known else ", and may spin without yielding"),
        launcher_of(layout.launch).why_spinning() if is_known else "Most MPI libraries poll.",
        fixes,
    )


def _shared_cpus(layout: Layout) -> Finding | None:
    masks, allowed = layout.overfull(count_threads=False), layout.machine.allowed
    if not masks or (len(layout.ranks) > len(allowed) and layout.used == allowed):
        return None
    sharing = len(layout.inside[masks[0]])
    summary = f"{sharing} ranks would share {wording.numbered('CPU', masks[0])} while others idle"
    ranks = layout.ranks_in(masks)
    return layout.finding(
        shared_cores.NAME, ranks, summary, _why_pinned(layout), _moving_fixes(layout)
    )


def _pinned_by_openmp(layout: Layout) -> Finding | None:
    """Each rank's OpenMP starts from the first place of its mask."""
    binding = thread_pools.openmp_binding(layout.launch.settings)
    ranks = [
        rank
        for mask, group in layout.by_mask.items()
        for rank in group
        if len(group) > 1 and rank.threads < len(mask) and rank.pools.keys() & thread_pools.OPENMP
    ]
    if not (ranks and binding and thread_pools.openmp_binding_follows_mask(binding)):
        return None
    return layout.finding(
        shared_cores.NAME,
        ranks,
        f"OpenMP would pin the threads of {len(ranks)} ranks to the same CPUs while others idle",
        f"With {wording.shell_line([], binding)}, OpenMP pins each rank's threads with no regard "
        "to other ranks.",
        _moving_fixes(layout),
    )


def _surplus_threads(layout: Layout) -> Finding | None:
    masks = layout.overfull(count_threads=True)
    ranks = [rank for rank in layout.ranks_in(masks) if rank.threads > 1]
    if not ranks:
        return None
    allowed, total = layout.machine.allowed, threads_of(layout.ranks)
    why = _why_so_many(layout, max(ranks, key=lambda rank: rank.threads))
    if layout.used == allowed and total > len(allowed):
        share = most_threads(layout.machine, len(layout.ranks))
        is_uneven = any(len(layout.inside[mask]) * share > len(mask) for mask in masks)
        must_move = is_uneven and len(layout.ranks) <= len(allowed)
        return layout.finding(
            thread_oversubscription.NAME,
            ranks,
            f"{wording.count(len(layout.ranks), 'rank')} would run {total:,} threads "
            f"on {wording.count(len(allowed), 'CPU')}",
            why,
            _moving_fixes(layout) if must_move else layout.fixes(balance(layout.load, move=False)),
        )
    return layout.finding(
        confined_threads.NAME,
        ranks,
        f"{threads_of(layout.inside[masks[0]])} threads would queue for "
        f"{wording.count(len(masks[0]), 'CPU')} while others idle",
        f"{why} {_why_pinned(layout)}",
        _moving_fixes(layout),
    )


def _shared_siblings(layout: Layout) -> Finding | None:
    machine = layout.machine
    if machine.count_cores(layout.used) == len(machine.usable_cores):
        return None
    loads: dict[int, float] = {}
    for mask, ranks in layout.by_mask.items():
        cores = set(map(machine.core_of, mask))
        for core in cores:
            loads[core] = loads.get(core, 0.0) + threads_of(ranks) / len(cores)
    full = {core for core, load in loads.items() if load > 1 + _ROUNDING}
    if not full:
        return None
    return layout.finding(
        smt_sharing.NAME,
        [rank for rank in layout.ranks if not full.isdisjoint(map(machine.core_of, rank.cpus))],
        f"{ceil(sum(loads[core] for core in full) - _ROUNDING)} threads would share "
        f"{wording.count(len(full), 'core')} while whole cores idle",
        _why_pinned(layout),
        _moving_fixes(layout),
        # A pool that takes its size from the mask uses the siblings that it is given.
        is_problem=threads_of(layout.ranks) <= len(machine.usable_cores),
    )


def _across_numa(layout: Layout) -> Finding | None:
    machine = layout.machine
    domains = machine.usable(machine.numa_domains)
    smallest = min(map(machine.count_cores, domains), default=0)
    ranks = [
        rank
        for mask, group in layout.by_mask.items()
        if not any(mask <= domain for domain in domains)
        for rank in group
        if rank.threads <= smallest
    ]
    fitting = sum(machine.count_cores(d) // max(r.threads for r in layout.ranks) for d in domains)
    if not ranks or fitting < len(layout.ranks) or places_memory(layout.command, layout.launch):
        return None
    return layout.finding(
        numa_placement.NAME,
        ranks,
        f"{wording.count(len(ranks), 'rank')} could move between NUMA nodes, and would fit in one",
        "A rank that moves leaves its memory behind.",
        layout.fixes(Remedy(numa_node_each=True)) if layout.may_bind else [],
        is_problem=False,
    )


def findings_of(layout: Layout) -> list[Finding]:
    """One cause gives one finding, since its fix chooses binding, threads and yielding together."""
    causes = (_shared_cpus, _surplus_threads, _pinned_by_openmp, _surplus_ranks, _shared_siblings)
    crowding = next(filter(None, (cause(layout) for cause in causes)), None)
    found = [_quota(layout), crowding or _across_numa(layout)]
    return sorted(filter(None, found), key=lambda finding: finding.severity != "problem")


def judge_layout(
    machine: Machine,
    ranks: Sequence[LocalRank],
    yields: bool | None,
    launch: Launch,
    *,
    command: Sequence[str] | None = None,
    host: str = "localhost",
    may_bind: bool = True,
) -> list[Finding]:
    """`machine.allowed` holds every CPU that the job may use, not only those of its masks.

    `yields` is None if that is not known. `command` is what the fixes edit, by default the launch
    line. `may_bind` is false where binding from the node's first core would leave the job's CPUs.
    """
    words = list(launch.words if command is None else command)
    return findings_of(Layout(machine, ranks, yields, launch, words, host, may_bind))
