"""Other ways to cure a finding than its printed fix. Which is best only a trial can tell."""

from collections.abc import Callable
from dataclasses import replace

from mpiwhy.analysis.episode import Cause
from mpiwhy.launchers.launch import Remedy
from mpiwhy.libraries import mpi, thread_pools
from mpiwhy.placement.remedy import Load, balance
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.cpu import busy_wait, confined_threads, shared_cores, thread_oversubscription
from mpiwhy.rules.cpu.summary import ContentionSummary, trouble_of
from mpiwhy.rules.finding import Finding, Fix
from mpiwhy.rules.fixes import fixes_for, shared_memory_fixes
from mpiwhy.rules.lifecycle import slow_start
from mpiwhy.rules.network import slow_transport

# Linux adds 50 µs of timer slack to each, so times below that differ little.
SLEEPS_NS = (1, 100_000)


def _spelled(trouble: ContentionSummary, *choices: Callable[[Load], Remedy]) -> list[Fix]:
    loads, run = trouble.loads(), trouble.scene.run
    plans = ([(job, choose(load)) for job, load in loads] for choose in choices)
    return [fix for plan in plans for fix in fixes_for(run, plan)]


def _sleeping(trouble: ContentionSummary) -> list[Fix]:
    jobs = [job for job, _ in trouble.loads()]
    plans = (
        [
            (job, Remedy(yield_when_idle=True, sleep_ns=nanoseconds))
            for job in jobs
            if mpi.sleep_switch(job.launch.library, nanoseconds)
        ]
        for nanoseconds in SLEEPS_NS
    )
    return [fix for plan in plans for fix in fixes_for(trouble.scene.run, plan)]


def _bound(load: Load) -> Remedy:
    remedy = balance(load, move=True)
    return remedy if remedy.cores_per_rank else Remedy()


def _unbound(load: Load) -> Remedy:
    return balance(replace(load, may_bind=False), move=True)


def _half_the_threads(load: Load) -> Remedy:
    """Hardware threads and memory bandwidth often run out before the CPUs do."""
    remedy = balance(load, move=False)
    return replace(remedy, threads={pool: max(1, n // 2) for pool, n in remedy.threads.items()})


def _resting(load: Load) -> Remedy:
    return Remedy(rest_idle_threads=any(pool in thread_pools.OPENMP for pool in load.threads))


def _other_pools(trouble: ContentionSummary) -> list[Fix]:
    return _spelled(trouble, _bound, _half_the_threads, _resting)


def _other_masks(trouble: ContentionSummary) -> list[Fix]:
    return _spelled(trouble, _unbound)


def _other_masks_or_pools(trouble: ContentionSummary) -> list[Fix]:
    fitting = max(1, len(trouble.typical.cpus) // len(trouble.typical.ranks))
    return _spelled(
        trouble, _unbound, lambda load: Remedy(threads=dict.fromkeys(load.threads, fitting))
    )


_FOR_CPUS = {
    busy_wait.NAME: (Cause.SURPLUS_RANKS, _sleeping),
    thread_oversubscription.NAME: (Cause.SURPLUS_THREADS, _other_pools),
    confined_threads.NAME: (Cause.CONFINED_THREADS, _other_masks_or_pools),
    shared_cores.NAME: (Cause.PINNED_RANKS, _other_masks),
}


def alternatives(scene: RuleContext, finding: Finding) -> list[Fix]:
    if not finding.fixes:  # true, but there is nothing to cure
        return []
    if finding.rule in (slow_start.NAME, slow_transport.NAME):
        return shared_memory_fixes(scene.run, scene.run.jobs)
    if finding.rule not in _FOR_CPUS:
        return []
    cause, propose = _FOR_CPUS[finding.rule]
    trouble = trouble_of(scene, cause)
    return propose(trouble) if trouble else []
