"""# foreign-load

Other processes took the job's CPUs.

## What

The job's threads queued while its CPUs were busy with work that was neither the ranks', nor the
launcher's, nor mpiwhy's. The finding names the busiest such processes that `/proc` shows.

## Why

Ranks wait for each other, so one rank that loses half of its CPU halves the speed of all. Other
faults look different beside a busy neighbour, and their cures can make things worse: deal with
this one first.

## Example

    make -j8 &
    mpirun -n 8 ./app        # on 8 cores

## Fix safety

Safe. If the ranks are bound and other CPUs are idle, the fix unbinds them. Otherwise it is
advice; mpiwhy never touches another process.

## References

- https://docs.kernel.org/scheduler/sched-stats.html
"""

from mpiwhy import wording
from mpiwhy.analysis.episode import Cause
from mpiwhy.analysis.neighbours import can_move_away, crowded_by_other_ranks, neighbours_during
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.cpu.summary import trouble_from, unbound
from mpiwhy.rules.finding import Finding, Fix

NAME = "foreign-load"
NAMED = 3


def find(scene: RuleContext) -> list[Finding]:
    episodes = [
        e for e in scene.episodes if e.cause is Cause.FOREIGN_LOAD and not crowded_by_other_ranks(e)
    ]
    if not (trouble := trouble_from(scene, episodes)):
        return []
    episode = trouble.typical
    taken = trouble.mean(lambda each: each.stretch.foreign_on(each.cpus))
    on_node = [each for each in trouble.episodes if each.stretch.node is episode.stretch.node]
    named = [
        (each, cpus) for each, cpus in neighbours_during(on_node)[:NAMED] if cpus > 0.1 * taken
    ]
    who = wording.series(f"{n.name} (pid {n.pid}, {cpus:.0%} of a CPU)" for n, cpus in named)
    why = (
        f"Also running on {episode.stretch.node.host}: {who}."
        if named
        else ("They could not be named: short-lived, in another container, or hidden in /proc.")
    )
    fixes = trouble.fixes(unbound) if can_move_away(episode) else []
    return [
        trouble.finding(
            NAME,
            summary=f"other processes took {taken:.1f} of the job's "
            f"{wording.count(len(episode.allowed), 'CPU')}",
            observed="The threads beside them queued for a CPU "
            f"{wording.percent(trouble.queue_share)} of the time.",
            why=why,
            fixes=fixes or [Fix("Wait until they end, or run on CPUs that are the job's alone")],
            processes=[{"pid": n.pid, "name": n.name, "cpus": round(cpus, 2)} for n, cpus in named],
        )
    ]


RULE = Rule(
    name=NAME,
    page=__doc__,
    symptoms="noisy neighbour, other processes, shared node, jitter, varying times",
    tags={Tag.NEIGHBOUR, Tag.SHORT_OF_CPUS, Tag.NOISY},
    find=find,
)
