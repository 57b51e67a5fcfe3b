"""# smt-sharing

Busy threads are pinned to the hardware threads of one core while whole cores are idle.

## What

Two or more threads that ran all the time were bound inside one core, and enough of the job's cores
were idle to give each its own. A node whose cores are all in use is not reported.

## Why

Hardware threads share their core's units and caches. Slurm counts each as a CPU, so `srun -n 2`
can put both ranks on one core, and so does binding to hardware threads. The kernel shows both as
running, so the placement is measured but the cost is an estimate: 30 % of the time spent working.

## Example

    srun -n 2 ./app
    srun --cpu-bind=cores --cpus-per-task=2 -n 2 ./app

## Fix safety

Safe, though it asks Slurm for more CPUs. Some programs that wait for memory lose little on shared
cores, so time the fix.

## References

- https://github.com/open-mpi/ompi/issues/11726
"""

from math import ceil

from mpiwhy import wording
from mpiwhy.analysis import thresholds
from mpiwhy.analysis.smt import find_smt_contention
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.cpu.pinning import unpinning_fixes, why_pinned, why_would_be_pinned
from mpiwhy.rules.cpu.summary import summarise
from mpiwhy.rules.finding import Findings
from mpiwhy.rules.predicted_node import ROUNDING, Crowding, PredictedNode, threads_of


def find(context: RuleContext) -> Findings:
    if not (contention := summarise(context, find_smt_contention(context.run, context.window))):
        return
    typical = contention.typical
    node = typical.interval.node
    one_each = len(typical.usages) == len(typical.ranks)
    who = wording.count(len(typical.usages), "rank" if one_each else "thread")
    cores = wording.count(node.count_cores(typical.cpus), "core")
    yield contention.finding(
        summary=f"{who} share the hardware threads of {cores} while other cores idle",
        observed=f"They ran side by side on {wording.numbered('CPU', typical.cpus)}. "
        "The cost assumes that a core of its own saves each "
        f"{wording.percent(thresholds.SMT_SAVED_SHARE)} of its work.",
        why=why_pinned(contention),
        fixes=unpinning_fixes(contention),
        assumed_saving=thresholds.SMT_SAVED_SHARE,
    )


def predict(node: PredictedNode) -> Findings:
    if node.crowding is not Crowding.SIBLINGS or not node.knows_masks:
        return
    machine, cores = node.machine, node.overfull_cores
    yield node.finding(
        [rank for rank in node.ranks if cores.keys() & map(machine.core_of, rank.cpus)],
        summary=f"{ceil(sum(cores.values()) - ROUNDING)} threads would share "
        f"{wording.count(len(cores), 'core')} while whole cores idle",
        why=why_would_be_pinned(node),
        fixes=node.moving_fixes(),
        # A pool that takes its size from the mask uses the siblings that it is given.
        is_problem=threads_of(node.ranks) <= len(machine.usable_cores),
    )


RULE = Rule(
    name="smt-sharing",
    page=__doc__,
    symptoms="hyperthreading, hardware threads, siblings, affinity, pinning, binding",
    tags={Tag.CURABLE},
    find=find,
    predict=predict,
)
NAME = RULE.name
