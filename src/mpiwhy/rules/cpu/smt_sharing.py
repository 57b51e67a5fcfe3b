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

from mpiwhy import wording
from mpiwhy.analysis.smt import SAVED_BY_OWN_CORE, sibling_episodes
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.cpu.pinning import unpinning_fixes, why_pinned
from mpiwhy.rules.cpu.summary import trouble_from
from mpiwhy.rules.finding import Finding

NAME = "smt-sharing"


def find(scene: RuleContext) -> list[Finding]:
    if not (trouble := trouble_from(scene, sibling_episodes(scene.run, scene.window))):
        return []
    episode = trouble.typical
    node = episode.stretch.node
    one_each = len(episode.usages) == len(episode.ranks)
    who = wording.count(len(episode.usages), "rank" if one_each else "thread")
    cores = wording.count(node.count_cores(episode.cpus), "core")
    return [
        trouble.finding(
            NAME,
            f"{who} share the hardware threads of {cores} while other cores idle",
            f"They ran side by side on {wording.numbered('CPU', episode.cpus)}. The cost assumes "
            f"that a core of its own saves each {wording.percent(SAVED_BY_OWN_CORE)} of its work.",
            why_pinned(trouble),
            unpinning_fixes(trouble),
            assumed_saving=SAVED_BY_OWN_CORE,
        )
    ]
