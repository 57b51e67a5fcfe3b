"""# thread-oversubscription

The ranks together have more busy threads than there are CPUs.

## What

Threads waited for a CPU while none was idle, and each rank had several busy threads. The finding
names the thread pool, such as OpenMP or OpenBLAS, that started them. Sleeping threads do not count.

## Why

Each rank starts a thread for every CPU that it can see, unaware of the other ranks. Threads that
finish their part then spin (wait by keeping the CPU busy) for one that has no CPU to run on.
Surplus threads that only compute cost little, and get a note. mpiwhy tells the two apart by
sampling which code the threads run. Where `kernel.perf_event_paranoid` is above 2 it cannot, and
says that the cost is a rough estimate.

## Example

    mpiexec -n 2 python solve.py                          # slow: NumPy on 2 cores
    OPENBLAS_NUM_THREADS=1 mpiexec -n 2 python solve.py   # fixed

## Fix safety

Safe. With another number of threads, a floating-point sum can differ in its last digits.

## References

- https://github.com/kokkos/kokkos/issues/149
"""

from collections import Counter
from dataclasses import replace

from mpiwhy import wording
from mpiwhy.analysis.contention import Cause
from mpiwhy.launchers.launch import Remedy
from mpiwhy.libraries import thread_pools
from mpiwhy.placement.planner import most_threads
from mpiwhy.placement.remedy import Load
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.cpu.pinning import why_so_many_threads, why_this_size
from mpiwhy.rules.cpu.summary import (
    ContentionSummary,
    moved,
    rebalanced,
    summarise_cause,
    threads_by_pool,
)
from mpiwhy.rules.finding import Findings, Fix
from mpiwhy.rules.predicted_node import PredictedNode, threads_of


def _is_sized_by_program(contention: ContentionSummary, pool: thread_pools.Pool, size: int) -> bool:
    settings = contention.typical.usages[0].rank.process.settings
    if asked := (thread_pools.size_setting(pool, settings) or "").partition("=")[2]:
        return asked.isdigit() and size > int(asked) and not thread_pools.is_overridden(settings)
    return pool.is_openmp and size > len(contention.typical.allowed)


def _why(contention: ContentionSummary, pool: thread_pools.Pool) -> str:
    settings = contention.launcher.launch.settings
    lost = thread_pools.size_setting(pool, contention.context.run.settings)
    if lost and not thread_pools.size_setting(pool, settings):
        return f"{lost} never reached these ranks, so {pool.name} starts {pool.default_size}."
    if pool.sized_by:
        return why_this_size(pool, settings)
    if switch := next(filter(None, map(contention.launcher.setting, pool.switched_on_by)), None):
        return f"{switch} gives each rank a thread that checks for messages all the time."
    return f"These threads come from {pool.name}; no variable is known that sets their number."


def find(context: RuleContext) -> Findings:
    if not (contention := summarise_cause(context, Cause.SURPLUS_THREADS)):
        return
    typical = contention.typical
    sizes = threads_by_pool(typical.usages) or {thread_pools.PROGRAM: 2}
    ranks = wording.count(len(typical.ranks), "rank runs", "ranks run")
    cpus = wording.count(len(typical.cpus), "CPU")
    summary = f"{ranks} {len(typical.usages)} busy threads on {cpus}"
    even = len(set(Counter(usage.rank for usage in typical.usages).values())) == 1
    pools = {pool.name: size for pool, size in sizes.items()}
    sources = wording.series(f"{size} busy threads from {name}" for name, size in pools.items())
    which = "Each" if even else "The busiest"
    observed = f"{which} rank has {sources}. Each thread {contention.waited}."
    measured = contention.mostly(lambda each: each.spin_is_measured)
    if not measured:
        observed += " The cost is a rough estimate: mpiwhy could not see if they worked or waited."
    pool, size = next(iter(sizes.items()))
    why = _why(contention, pool)
    fixes = contention.fixes(rebalanced) or [Fix("Give the job more CPUs, or fewer threads")]
    if _is_sized_by_program(contention, pool, size):
        why = f"The program asks {pool.name} for {size} threads, whatever {pool.sized_by[0]} says."
        fixes = [Fix("Lower the thread count in the program, its input or its options")]
    yield contention.finding(summary, observed, why, fixes, pools=pools, spin_sampled=measured)


def predict(node: PredictedNode) -> Findings:
    if node.cause is not Cause.SURPLUS_THREADS:
        return
    ranks, cpus = len(node.ranks), len(node.machine.allowed)
    share, masks = most_threads(node.machine, ranks), node.overfull(count_threads=True)
    is_uneven = any(len(node.inside[mask]) * share > len(mask) for mask in masks)
    must_move = is_uneven and ranks <= cpus
    yield node.finding(
        node.short_of_cpus,
        summary=f"{wording.count(ranks, 'rank')} would run {threads_of(node.ranks):,} threads "
        f"on {wording.count(cpus, 'CPU')}",
        why=why_so_many_threads(node),
        fixes=node.moving_fixes() if must_move else node.fixes(rebalanced(node.load)),
    )


def _bound(load: Load) -> Remedy:
    remedy = moved(load)
    return remedy if remedy.cores_per_rank else Remedy()


def _half_the_threads(load: Load) -> Remedy:
    """Hardware threads and memory bandwidth often run out before the CPUs do."""
    remedy = rebalanced(load)
    return replace(remedy, threads={pool: max(1, n // 2) for pool, n in remedy.threads.items()})


def _resting(load: Load) -> Remedy:
    return Remedy(rest_idle_threads=any(pool.is_openmp for pool in load.threads))


def alternatives(context: RuleContext) -> list[Fix]:
    contention = summarise_cause(context, Cause.SURPLUS_THREADS)
    return contention.fixes(_bound, _half_the_threads, _resting) if contention else []


RULE = Rule(
    page=__doc__,
    symptoms="oversubscribed, too many threads, openmp, blas, mkl, numpy, slower with more ranks",
    tags={Tag.SHORT_OF_CPUS, Tag.CURABLE},
    find=find,
    predict=predict,
    alternatives=alternatives,
)
