"""# thread-oversubscription

The ranks have more busy threads between them than there are CPUs.

## What

Threads queued for a CPU while none was idle, and the ranks had more than one busy thread each.
The finding names the pool that started them. Pools that sleep do not count.

## Why

Each rank sizes its pool to all the CPUs that it can see. The threads of a pool then spin at
their barriers, waiting for a thread that is in the queue behind them. Surplus threads that only
compute cost little and get a note. mpiwhy tells the two apart by sampling where the threads are;
where `kernel.perf_event_paranoid` is above 2, it says that the cost is a rough estimate.

## Example

    mpiexec -n 2 python solve.py                          # NumPy, on 2 cores
    OPENBLAS_NUM_THREADS=1 mpiexec -n 2 python solve.py

## Fix safety

Safe. With another thread count a floating-point sum can differ in its last digits.

## References

- https://github.com/kokkos/kokkos/issues/149
"""

from collections import Counter
from dataclasses import replace

from mpiwhy import wording
from mpiwhy.analysis.episode import Cause
from mpiwhy.launchers.launch import Remedy
from mpiwhy.libraries import thread_pools
from mpiwhy.placement.planner import most_threads
from mpiwhy.placement.remedy import Load
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.cpu.pinning import why_so_many_threads
from mpiwhy.rules.cpu.summary import (
    ContentionSummary,
    moved,
    rebalanced,
    threads_by_pool,
    trouble_of,
)
from mpiwhy.rules.finding import Finding, Fix
from mpiwhy.rules.predicted_node import Crowding, PredictedNode, threads_of

NAME = "thread-oversubscription"


def _is_sized_by_program(trouble: ContentionSummary, pool: thread_pools.Pool, size: int) -> bool:
    process = trouble.typical.usages[0].rank.process
    asked = (thread_pools.size_setting(pool, process.settings) or "").partition("=")[2]
    if asked:
        return (
            asked.isdigit() and size > int(asked) and "KOKKOS_NUM_THREADS" not in process.settings
        )
    return pool in thread_pools.OPENMP and size > len(trouble.typical.allowed)


def _why(trouble: ContentionSummary, pool: thread_pools.Pool) -> str:
    settings = trouble.launcher.launch.settings
    if setting := thread_pools.size_setting(pool, settings):
        return f"{setting} applies to every rank, whatever CPUs it has."
    if lost := thread_pools.size_setting(pool, trouble.scene.run.settings):
        return f"{lost} never reached these ranks, so {pool.name} starts {pool.default_size}."
    if pool.sized_by:
        return f"{pool.sized_by[0]} is not set, so {pool.name} starts {pool.default_size}."
    switches = list(
        filter(None, map(trouble.launcher.setting, thread_pools.PROGRESS_THREAD_SWITCHES))
    )
    if pool == thread_pools.MPI and switches:
        return f"{switches[0]} gives each rank a thread that polls all the time."
    return f"These threads come from {pool.name}; no variable is known that sets their number."


def find(scene: RuleContext) -> list[Finding]:
    if not (trouble := trouble_of(scene, Cause.SURPLUS_THREADS)):
        return []
    episode = trouble.typical
    sizes = threads_by_pool(episode.usages) or {thread_pools.PROGRAM: 2}
    summary = (
        f"{wording.count(len(episode.ranks), 'rank')} "
        f"{'runs' if len(episode.ranks) == 1 else 'run'} {len(episode.usages)} busy threads "
        f"on {wording.count(len(episode.cpus), 'CPU')}"
    )
    even = len(set(Counter(usage.rank for usage in episode.usages).values())) == 1
    sources = wording.series(f"{size} from {pool.name}" for pool, size in sizes.items())
    observed = (
        f"Busy threads in {'each' if even else 'the busiest'} rank: {sources}. "
        f"Each queued for a CPU {wording.percent(trouble.queue_share)} of the time."
    )
    measured = trouble.mean(lambda each: each.spin_is_measured) > 0.5
    if not measured:
        observed += " The cost is a rough estimate: their spinning could not be sampled."
    pool, size = next(iter(sizes.items()))
    why = _why(trouble, pool)
    fixes = trouble.fixes(rebalanced) or [Fix("Give the job more CPUs, or fewer threads")]
    if _is_sized_by_program(trouble, pool, size):
        why = f"The program asks {pool.name} for {size} threads, whatever {pool.sized_by[0]} says."
        fixes = [Fix("Lower the thread count in the program, its input or its options")]
    return [
        trouble.finding(
            NAME,
            summary=summary,
            observed=observed,
            why=why,
            fixes=fixes,
            pools={pool.name: size for pool, size in sizes.items()},
            spin_sampled=measured,
        )
    ]


def predict(node: PredictedNode) -> list[Finding]:
    if node.crowding is not Crowding.SURPLUS_THREADS:
        return []
    ranks, cpus = len(node.ranks), len(node.machine.allowed)
    share, masks = most_threads(node.machine, ranks), node.overfull(count_threads=True)
    is_uneven = any(len(node.inside[mask]) * share > len(mask) for mask in masks)
    must_move = is_uneven and ranks <= cpus
    return [
        node.finding(
            NAME,
            node.short_of_cpus,
            summary=f"{wording.count(ranks, 'rank')} would run {threads_of(node.ranks):,} threads "
            f"on {wording.count(cpus, 'CPU')}",
            why=why_so_many_threads(node),
            fixes=node.moving_fixes() if must_move else node.fixes(rebalanced(node.load)),
        )
    ]


def _bound(load: Load) -> Remedy:
    remedy = moved(load)
    return remedy if remedy.cores_per_rank else Remedy()


def _half_the_threads(load: Load) -> Remedy:
    """Hardware threads and memory bandwidth often run out before the CPUs do."""
    remedy = rebalanced(load)
    return replace(remedy, threads={pool: max(1, n // 2) for pool, n in remedy.threads.items()})


def _resting(load: Load) -> Remedy:
    return Remedy(rest_idle_threads=any(pool in thread_pools.OPENMP for pool in load.threads))


def alternatives(scene: RuleContext) -> list[Fix]:
    trouble = trouble_of(scene, Cause.SURPLUS_THREADS)
    return trouble.fixes(_bound, _half_the_threads, _resting) if trouble else []


RULE = Rule(
    name=NAME,
    page=__doc__,
    symptoms="oversubscribed, too many threads, openmp, blas, mkl, numpy, load average",
    tags={Tag.SHORT_OF_CPUS, Tag.CURABLE},
    find=find,
    predict=predict,
    alternatives=alternatives,
)
