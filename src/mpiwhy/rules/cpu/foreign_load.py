"""# foreign-load

Other processes were using the job's CPUs.

## What

The job's threads waited for CPUs that were busy with work of neither the ranks, nor the launcher,
nor mpiwhy. The finding names the busiest such processes that `/proc` shows.

## Why

Ranks wait for each other, so one rank that loses half of its CPU halves the speed of all. Deal with
this first: other faults look different on a busy node, and their fixes can make things worse there.

## Example

    make -j8 &
    mpirun -n 8 ./app        # on 8 cores

## Fix safety

Safe. If the ranks are bound and other CPUs are idle, the fix unbinds them. Otherwise there is only
advice; mpiwhy never touches another process.

## References

- https://docs.kernel.org/scheduler/sched-stats.html
"""

from mpiwhy import wording
from mpiwhy.analysis.contention import Cause
from mpiwhy.analysis.neighbours import can_move_away, crowded_by_other_ranks, neighbours_during
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.cpu.summary import summarise, unbound
from mpiwhy.rules.finding import Findings, Fix

MOST_NAMED = 3
LEAST_NAMED_SHARE = 0.1  # of what other processes took


def find(context: RuleContext) -> Findings:
    foreign = (each for each in context.contention if each.cause is Cause.FOREIGN_LOAD)
    instances = [each for each in foreign if not crowded_by_other_ranks(each)]
    if not (contention := summarise(context, instances)):
        return
    typical = contention.typical
    taken = contention.mean(lambda each: each.interval.foreign_on(each.cpus))
    busiest = neighbours_during(contention.on_typical_node)[:MOST_NAMED]
    named = [(each, cpus) for each, cpus in busiest if cpus > LEAST_NAMED_SHARE * taken]
    why = "mpiwhy could not name them: they were short-lived, in another container, or hidden."
    if who := wording.series(f"{n.name} (pid {n.pid}, {cpus:.0%} of a CPU)" for n, cpus in named):
        why = f"Also running on {typical.interval.node.host}: {who}."
    fixes = contention.fixes(unbound) if can_move_away(typical) else []
    allowed = wording.count(len(typical.allowed), "CPU")
    yield contention.finding(
        summary=f"other processes took {taken:.1f} of the job's {allowed}",
        observed=f"The threads that shared CPUs with them {contention.waited}.",
        why=why,
        fixes=fixes or [Fix("Wait until they end, or run on CPUs that are the job's alone")],
        processes=[{"pid": n.pid, "name": n.name, "cpus": round(cpus, 2)} for n, cpus in named],
    )


RULE = Rule(
    page=__doc__,
    symptoms="noisy neighbour, neighbor, other processes, shared node, jitter, varying times",
    tags={Tag.NEIGHBOUR, Tag.SHORT_OF_CPUS, Tag.NOISY},
    find=find,
)
