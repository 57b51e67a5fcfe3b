"""# numa-placement

A rank runs far from its memory, or on several NUMA nodes though one would do.

## What

A NUMA node is a group of cores with the memory that is nearest to them. A rank with 64 MiB or more
of private memory spent at least a third of its CPU time away from that memory. Or its busy threads
were spread over several NUMA nodes, though every rank would fit inside one. Memory that is
interleaved on purpose, or that lies on a NUMA node with no CPUs, does not count.

## Why

Linux puts memory on the NUMA node that first uses it, and leaves it there if the rank moves on or
is bound to CPUs of two NUMA nodes. Distant memory is slower. What that costs depends on how much
the program waits for memory, which mpiwhy does not measure, so this is a note with no cost.

## Example

    mpiexec -n 2 numactl --membind=0 ./app   # all memory on NUMA node 0
    mpiexec -bind-to numa -n 2 ./app         # fixed

## Fix safety

Safe. The fix drops a `--membind` only if the memory lay away from its rank. For a rank that needs
more than one NUMA node there is only advice.

## References

- https://docs.kernel.org/admin-guide/mm/numa_memory_policy.html
"""

from math import ceil

from mpiwhy import wording
from mpiwhy.analysis import thresholds
from mpiwhy.analysis.numa import Locality, locality_of
from mpiwhy.launchers.launch import Remedy
from mpiwhy.launchers.registry import launcher_of
from mpiwhy.launchers.rewrite import pinning_wrapper, places_memory
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.finding import Finding, Findings, Fix, locate
from mpiwhy.rules.fixes import fixes_for, unsized_pools
from mpiwhy.rules.predicted_node import PredictedNode

LEAST_SHOWN_SHARE = 0.05
_ADVICE = "Start a rank for each NUMA node, or have each thread initialise the data that it uses"
_MEMORY_STAYS = "Memory stays on the NUMA node that first used it, even if the rank moves"


def _fits_one_node(each: Locality) -> bool:
    rank = each.rank
    domains = [cpus & rank.allowed_cpus for cpus in rank.node.numa_cpus if cpus & rank.allowed_cpus]
    sharing = ceil(rank.job.launch.ranks_per_host / max(len(domains), 1))
    threads = sharing * len(each.busy_threads)
    return len(domains) > 1 and threads <= min(map(rank.node.count_cores, domains))


def _is_away(each: Locality) -> bool:
    is_large = each.memory_kib >= thresholds.NUMA_LEAST_MEMORY_KIB
    return is_large and each.remote_share >= thresholds.NUMA_REMOTE_SHARE


def _is_spread(each: Locality) -> bool:
    nodes = sum(share >= thresholds.NUMA_SPREAD_SHARE for share in each.ran.values())
    several = len(each.busy_threads) > 1 and nodes > 1
    # A lone rank may want the memory bandwidth of every node.
    return several and each.rank.job.launch.ranks_per_host > 1 and _fits_one_node(each)


def _by_node(shares: dict[int, float]) -> str:
    shown = (numa for numa, share in shares.items() if share >= LEAST_SHOWN_SHARE)
    return wording.series(f"{wording.percent(shares[numa])} on NUMA node {numa}" for numa in shown)


def _why(context: RuleContext, worst: Locality) -> str:
    job = worst.rank.job
    if wrapper := pinning_wrapper(context.run.command, job.launch, or_memory=_is_away(worst)):
        return f"`{wording.shorten(wrapper, 120)}` decides where the ranks and their memory go."
    bound = launcher_of(job.launch).why_bound()
    return wording.sentence(bound or f"the ranks are not bound. {_MEMORY_STAYS}")


def _fixes(context: RuleContext, found: list[Locality]) -> list[Fix]:
    if not all(map(_fits_one_node, found)) or len(context.run.jobs) > 1:
        return []
    job, threads = found[0].rank.job, found[0].busy_threads
    unsized = unsized_pools((thread.pool for thread in threads), job.launch.settings)
    remedy = Remedy(
        numa_node_each=True,
        unbind_memory=any(map(_is_away, found)),
        threads=dict.fromkeys(unsized, len(threads)),
    )
    return fixes_for(context.run, [(job, remedy)])


def find(context: RuleContext) -> Findings:
    ranks = [rank for node in context.run.nodes if len(node.numa_cpus) > 1 for rank in node.ranks]
    lasting = [r for r in ranks if r.seen_until - r.started > thresholds.NUMA_LEAST_LIFE_S]
    localities = (locality_of(rank, context.window) for rank in lasting)
    if not (found := [each for each in localities if _is_away(each) or _is_spread(each)]):
        return
    worst = max(found, key=lambda each: (_is_away(each), each.remote_share))
    run, its = ("run", "their") if len(found) > 1 else ("runs", "its")
    fault = f"far from {its} memory" if _is_away(worst) else "across NUMA nodes"
    observed = f"Rank {worst.rank.number} ran {_by_node(worst.ran)}"
    if worst.memory:
        observed += f"; its {worst.memory_kib // 1024} MiB of memory lay {_by_node(worst.memory)}"
    yield Finding(
        severity="note",
        where=locate(each.rank for each in found),
        summary=f"{wording.count(len(found), 'rank')} {run} {fault}",
        evidence={
            "rank": worst.rank.number,
            "cpu_share_by_node": {str(n): round(s, 2) for n, s in worst.ran.items()},
            "memory_share_by_node": {str(n): round(s, 2) for n, s in worst.memory.items()},
            "memory_mib": worst.memory_kib // 1024,
        },
        observations=[observed + "."],
        why=_why(context, worst),
        fixes=_fixes(context, found) or [Fix(_ADVICE)],
    )


def predict(node: PredictedNode) -> Findings:
    if node.cause or not node.knows_masks:
        return
    machine = node.machine
    domains = machine.usable(machine.numa_domains)
    if not node.knows_threads and len(node.ranks) < len(domains):  # each may fill several
        return
    smallest = min(map(machine.count_cores, domains), default=0)
    ranks = [
        rank
        for mask, group in node.by_mask.items()
        if not any(mask <= domain for domain in domains)
        for rank in group
        if rank.threads <= smallest
    ]
    fitting = sum(machine.count_cores(d) // max(r.threads for r in node.ranks) for d in domains)
    if not ranks or fitting < len(node.ranks) or places_memory(node.command, node.launch):
        return
    yield node.finding(
        ranks,
        summary=f"{wording.count(len(ranks), 'rank')} could move between NUMA nodes, "
        "but would fit in one",
        why=f"A NUMA node is a group of cores with their nearest memory. {_MEMORY_STAYS}.",
        fixes=node.fixes(Remedy(numa_node_each=True)) if node.may_bind else [],
        is_problem=False,
    )


RULE = Rule(
    page=__doc__,
    symptoms="remote memory, memory bandwidth, socket, numactl, first touch, affinity",
    tags={Tag.NEEDS_MASKS},
    find=find,
    predict=predict,
)
