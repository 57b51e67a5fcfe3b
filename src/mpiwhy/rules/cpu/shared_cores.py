"""# shared-cores

Ranks are pinned to the same CPUs while others are idle.

## What

Ranks of one launch, or of several, queued behind each other inside their masks, and CPUs that
the job may use stood idle. The other launch may be outside the observed command. A node that is
simply full is not reported here, nor is a pin of under a second inside Init or Finalize.

## Why

Every launch binds from the first core and knows nothing of the others, which is typical under
`ctest -j`. Or `OMP_PROC_BIND` makes each unbound rank move to the first CPU of the same mask.

## Example

    ctest -j2                                             # two launches of Open MPI 4
    OMPI_MCA_hwloc_base_binding_policy=none ctest -j2

## Fix safety

Safe. A single launch gets cores of its own for each rank; several are left unbound. A
`taskset` or `numactl` on the line loses its CPUs, and keeps any policy for memory.

## References

- https://github.com/trilinos/Trilinos/issues/2638
- https://github.com/kokkos/kokkos/issues/6180
"""

from mpiwhy import wording
from mpiwhy.analysis.contention import Cause
from mpiwhy.analysis.neighbours import crowded_by_other_ranks
from mpiwhy.libraries import thread_pools
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.cpu.pinning import (
    others_idle,
    unpinning_fixes,
    why_openmp_pins,
    why_pinned,
    why_would_be_pinned,
)
from mpiwhy.rules.cpu.summary import summarise, summarise_cause, unbound
from mpiwhy.rules.finding import Findings, Fix
from mpiwhy.rules.predicted_node import Crowding, PredictedNode


def find(context: RuleContext) -> Findings:
    pinned = [
        e for e in context.contention if e.cause is Cause.PINNED_RANKS or crowded_by_other_ranks(e)
    ]
    if not (contention := summarise(context, pinned)):
        return
    typical, why = contention.typical, why_pinned(contention)
    if typical.cause is Cause.PINNED_RANKS:
        who, fixes = contention.who, unpinning_fixes(contention)
    else:
        ranks = wording.count(len(typical.ranks), "rank")
        who = f"{ranks} and the ranks of a launch outside this command"
        why, fixes = f"{why} The other launch chose the same CPUs.", contention.fixes(unbound)
    cpus = wording.numbered("CPU", typical.cpus)
    summary = f"{who} share {cpus} while {others_idle(contention)}"
    yield contention.finding(
        summary=summary, observed=f"Each {contention.waited}.", why=why, fixes=fixes
    )


def predict(node: PredictedNode) -> Findings:
    if node.crowding is Crowding.PINNED_RANKS:
        masks = node.overfull(count_threads=False)
        ranks, why = node.ranks_in(masks), why_would_be_pinned(node)
        what = f"{len(node.inside[masks[0]])} ranks would share {wording.numbered('CPU', masks[0])}"
    elif node.crowding is Crowding.PINNED_BY_OPENMP:
        ranks = node.pinned_by_openmp
        why = why_openmp_pins(thread_pools.openmp_binding(node.launch.settings))
        what = f"OpenMP would pin the threads of {len(ranks)} ranks to the same CPUs"
    else:
        return
    summary = f"{what} while others idle"
    yield node.finding(ranks, summary=summary, why=why, fixes=node.moving_fixes())


def alternatives(context: RuleContext) -> list[Fix]:
    contention = summarise_cause(context, Cause.PINNED_RANKS)
    return contention.fixes(unbound) if contention else []


RULE = Rule(
    name="shared-cores",
    page=__doc__,
    symptoms="same core, idle cores, affinity, pinning, binding, taskset, ctest",
    tags={Tag.SHORT_OF_CPUS, Tag.CURABLE},
    find=find,
    predict=predict,
    alternatives=alternatives,
)
NAME = RULE.name
