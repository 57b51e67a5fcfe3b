"""# confined-threads

A rank's threads are bound to too few CPUs, while other CPUs of the job are idle.

## What

A rank had more busy threads than the CPUs that it was bound to, and other CPUs that the job may use
stood idle. A bound rank with one thread is fine, and so is a main thread that is bound to one CPU
while its workers run elsewhere.

## Why

Launchers bind ranks without knowing how many threads they will start, and every thread inherits
that binding. By default, Open MPI 4 binds each rank to one core in a job of one or two ranks,
Open MPI 5 does so in larger jobs too, and srun gives each rank one CPU. MVAPICH 2 and 3 bind each
rank to one CPU in `MPI_Init`.

## Example

    OMP_NUM_THREADS=2 mpirun -n 1 ./app                      # both threads on one core
    OMP_NUM_THREADS=2 mpirun --map-by slot:PE=2 -n 1 ./app   # fixed

## Fix safety

Safe. If the threads would not fit on all the job's CPUs either, the fix also lowers their number.

## References

- https://github.com/open-mpi/ompi/issues/4799
"""

from mpiwhy import wording
from mpiwhy.analysis.contention import Cause
from mpiwhy.launchers.launch import Remedy
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.cpu import pinning
from mpiwhy.rules.cpu.summary import summarise_cause, threads_by_pool, unbound
from mpiwhy.rules.finding import Findings, Fix
from mpiwhy.rules.predicted_node import PredictedNode, threads_of


def find(context: RuleContext) -> Findings:
    if not (contention := summarise_cause(context, Cause.CONFINED_THREADS)):
        return
    usages, cpus = contention.typical.usages, wording.count(len(contention.typical.cpus), "CPU")
    pools = {pool.name: size for pool, size in threads_by_pool(usages).items()}
    summary = f"{len(usages)} threads are bound to {cpus} while {pinning.others_idle(contention)}"
    sources = wording.series(pools) or "the program"
    observed = f"The threads, from {sources}, each {contention.waited}."
    why, fixes = pinning.why_pinned(contention), pinning.unpinning_fixes(contention)
    yield contention.finding(summary, observed, why, fixes, pools=pools)


def predict(node: PredictedNode) -> Findings:
    if node.cause is not Cause.CONFINED_THREADS:
        return
    worst = node.overfull(count_threads=True)[0]
    yield node.finding(
        node.short_of_cpus,
        summary=f"{threads_of(node.inside[worst])} threads would be bound to "
        f"{wording.count(len(worst), 'CPU')} while other CPUs are idle",
        why=f"{pinning.why_so_many_threads(node)} {pinning.why_would_be_pinned(node)}",
        fixes=node.moving_fixes(),
    )


def alternatives(context: RuleContext) -> list[Fix]:
    """No masks at all, or as many threads as the present masks hold."""
    if not (contention := summarise_cause(context, Cause.CONFINED_THREADS)):
        return []
    fitting = max(1, len(contention.typical.cpus) // len(contention.typical.ranks))
    return contention.fixes(
        unbound, lambda load: Remedy(threads=dict.fromkeys(load.threads, fitting))
    )


RULE = Rule(
    page=__doc__,
    symptoms="one core, no speedup, openmp, hybrid, affinity, pinning, binding",
    tags={Tag.SHORT_OF_CPUS, Tag.CURABLE},
    find=find,
    predict=predict,
    alternatives=alternatives,
)
