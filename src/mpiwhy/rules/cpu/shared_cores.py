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
from mpiwhy.analysis.episode import Cause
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
from mpiwhy.rules.cpu.summary import trouble_from, trouble_of, unbound
from mpiwhy.rules.finding import Finding, Fix
from mpiwhy.rules.predicted_node import Crowding, PredictedNode

NAME = "shared-cores"


def find(scene: RuleContext) -> list[Finding]:
    episodes = [
        e for e in scene.episodes if e.cause is Cause.PINNED_RANKS or crowded_by_other_ranks(e)
    ]
    if not (trouble := trouble_from(scene, episodes)):
        return []
    episode = trouble.typical
    who = wording.count(len(episode.ranks), "rank")
    why, fixes = why_pinned(trouble), unpinning_fixes(trouble)
    if episode.cause is not Cause.PINNED_RANKS:
        who += " and the ranks of a launch outside this command"
        why += " The other launch chose the same CPUs."
        fixes = trouble.fixes(unbound)
    elif trouble.jobs_at_once > 1:
        who += f" of {trouble.jobs_at_once} launches"
    summary = f"{who} share {wording.numbered('CPU', episode.cpus)} while {others_idle(trouble)}"
    observed = f"Each queued for a CPU {wording.percent(trouble.queue_share)} of the time."
    return [trouble.finding(NAME, summary=summary, observed=observed, why=why, fixes=fixes)]


def predict(node: PredictedNode) -> list[Finding]:
    if node.crowding is Crowding.PINNED_RANKS:
        masks = node.overfull(count_threads=False)
        ranks, why = node.ranks_in(masks), why_would_be_pinned(node)
        what = f"{len(node.inside[masks[0]])} ranks would share {wording.numbered('CPU', masks[0])}"
    elif node.crowding is Crowding.PINNED_BY_OPENMP:
        ranks = node.pinned_by_openmp
        why = why_openmp_pins(thread_pools.openmp_binding(node.launch.settings))
        what = f"OpenMP would pin the threads of {len(ranks)} ranks to the same CPUs"
    else:
        return []
    summary = f"{what} while others idle"
    return [node.finding(NAME, ranks, summary=summary, why=why, fixes=node.moving_fixes())]


def alternatives(scene: RuleContext) -> list[Fix]:
    trouble = trouble_of(scene, Cause.PINNED_RANKS)
    return trouble.fixes(unbound) if trouble else []


RULE = Rule(
    name=NAME,
    page=__doc__,
    symptoms="same core, idle cores, affinity, pinning, binding, taskset, ctest",
    tags={Tag.SHORT_OF_CPUS, Tag.CURABLE},
    find=find,
    predict=predict,
    alternatives=alternatives,
)
