"""# shared-cores

Several ranks are bound to the same CPUs, while other CPUs are idle.

## What

Ranks took turns on the CPUs that they were bound to, and other CPUs that the job may use stood
idle. They can belong to one launch or to several, even to one that mpiwhy did not start. This rule
does not report a node that is simply full, or a binding of under a second inside `MPI_Init` or
`MPI_Finalize`.

## Why

Every launch starts binding at the first core and knows nothing of other launches, which is typical
under `ctest -j`. Or the ranks are unbound, and `OMP_PROC_BIND` moves each one to the same CPU.

## Example

    ctest -j2                                           # two Open MPI 4 launches on core 0
    OMPI_MCA_hwloc_base_binding_policy=none ctest -j2   # fixed

## Fix safety

Safe. In a single launch each rank gets cores of its own; several launches are left unbound. The fix
removes the CPU list of a `taskset` or `numactl` on the line, and keeps its options for memory.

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
from mpiwhy.rules.cpu import pinning
from mpiwhy.rules.cpu.summary import summarise, summarise_cause, unbound
from mpiwhy.rules.finding import Findings, Fix
from mpiwhy.rules.predicted_node import PredictedNode


def find(context: RuleContext) -> Findings:
    pinned = [
        e for e in context.contention if e.cause is Cause.PINNED_RANKS or crowded_by_other_ranks(e)
    ]
    if not (contention := summarise(context, pinned)):
        return
    typical, why = contention.typical, pinning.why_pinned(contention)
    if typical.cause is Cause.PINNED_RANKS:
        who, fixes = contention.who, pinning.unpinning_fixes(contention)
    else:
        ranks = wording.count(len(typical.ranks), "rank")
        who = f"{ranks} and the ranks of a launch outside this command"
        why, fixes = f"{why} The other launch chose the same CPUs.", contention.fixes(unbound)
    cpus = wording.numbered("CPU", typical.cpus)
    summary = f"{who} share {cpus} while {pinning.others_idle(contention)}"
    yield contention.finding(summary, f"Each rank {contention.waited}.", why, fixes)


def predict(node: PredictedNode) -> Findings:
    if node.cause is not Cause.PINNED_RANKS:
        return
    if masks := node.shared_masks:
        ranks, why = node.ranks_in(masks), pinning.why_would_be_pinned(node)
        what = f"{len(node.inside[masks[0]])} ranks would share {wording.numbered('CPU', masks[0])}"
    else:
        ranks = node.pinned_by_openmp
        why = pinning.why_openmp_pins(thread_pools.openmp_binding(node.launch.settings))
        what = f"OpenMP would bind the threads of {len(ranks)} ranks to the same CPUs"
    summary = f"{what} while other CPUs are idle"
    yield node.finding(ranks, summary, why, node.moving_fixes())


def alternatives(context: RuleContext) -> list[Fix]:
    contention = summarise_cause(context, Cause.PINNED_RANKS)
    return contention.fixes(unbound) if contention else []


RULE = Rule(
    page=__doc__,
    symptoms="same core, idle cores, affinity, pinning, binding, taskset, ctest",
    tags={Tag.NEEDS_MASKS, Tag.SHORT_OF_CPUS, Tag.CURABLE},
    find=find,
    predict=predict,
    alternatives=alternatives,
)
