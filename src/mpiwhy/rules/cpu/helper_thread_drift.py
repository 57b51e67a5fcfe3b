"""# helper-thread-drift

A thread that hands requests to a helper at a high rate runs on another core than the helper.

## What

Two threads of a rank took turns: each was woken more than a thousand times a second, at like
rates, and together they hardly used more than one CPU. They were found on different cores.
Helpers that sleep, and progress threads that are busy all the time, do not count.

## Why

Every PMIx call, for one, is passed to a service thread and waited for. On one core that is a
context switch. Across two it is an interrupt and the waking of an idle CPU, two to ten times as
slow. Binding a rank to a socket, or not at all, lets the kernel pull the two apart.

For the cost, mpiwhy times an empty round trip on one core and across two, on that node, once the
ranks have done their work. That takes a few milliseconds, and is given up on busy CPUs. Where it
could not, as while the job runs or from a trace, it takes 12 and 24 µs.

## Example

    mpirun --bind-to socket -n 1 ./app
    mpirun --bind-to core -n 1 ./app

## Fix safety

Safe. Binding to one core would starve a rank's other busy threads, so where it has any, the
finding gives advice and no command.

## References

- https://github.com/open-mpi/ompi/issues/4799
"""

from itertools import pairwise

from mpiwhy import wording
from mpiwhy.analysis.wakeups import USUAL_ROUND_TRIP, Pair, find_pair
from mpiwhy.launchers.launch import Remedy
from mpiwhy.launchers.rewrite import launcher_of
from mpiwhy.model.run import by_job
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.finding import Finding, Fix, locate
from mpiwhy.rules.fixes import fixes_for

NAME = "helper-thread-drift"


def _cost_s(pairs: list[Pair]) -> float:
    """The ranks of a job lose their time side by side, and so do jobs that overlap."""
    worst: dict[int, Pair] = {}
    for pair in sorted(pairs, key=lambda each: each.cost_s):
        worst[pair.rank.job.number] = pair
    return sum(pair.cost_s for pair in worst.values())


def _basis_of_cost(pair: Pair) -> str:
    timed = pair.rank.node.round_trip
    empty = timed or USUAL_ROUND_TRIP
    opening = "Timed on this node, an empty one" if timed else "The cost assumes that an empty one"
    return f"{opening} takes {empty.together_us:.0f} µs on one core, {empty.apart_us:.0f} on two."


def _fixes(scene: RuleContext, pairs: list[Pair]) -> list[Fix]:
    jobs = by_job(pair.rank for pair in pairs)
    fits = all(job.has_a_core_for_each_rank for job in jobs)
    spans = sorted(job.span for job in scene.run.jobs)
    overlapping = any(later[0] < earlier[1] for earlier, later in pairwise(spans))
    if any(pair.has_other_busy_threads for pair in pairs) or overlapping or not fits:
        return [
            Fix("Pin only these two threads to one core, with pthread_setaffinity_np or taskset -p")
        ]
    return fixes_for(scene.run, [(job, Remedy(cores_per_rank=1)) for job in jobs])


def find(scene: RuleContext) -> list[Finding]:
    pairs = [
        pair
        for job in scene.run.jobs
        for rank in job.ranks
        if (pair := find_pair(rank, scene.window)) and pair.cost_s
    ]
    if not pairs:
        return []
    pairs.sort(key=lambda pair: -pair.cost_s)
    worst, cost_s = pairs[0], min(_cost_s(pairs), scene.seconds)
    if not scene.worth_saying(cost_s, 0):
        return []
    launcher = launcher_of(worst.rank.job.launch)
    bound = launcher.why_bound()
    why = wording.capitalised(bound) if bound else "The ranks are not bound"
    return [
        Finding(
            rule=NAME,
            severity=scene.severity(cost_s),
            where=locate(pair.rank for pair in pairs),
            summary="a helper thread runs on another core than its caller",
            cost_s=round(cost_s, 3),
            evidence={
                "helper": worst.helper.pool.name,
                "hand_offs_per_s": round(worst.hand_offs / worst.seconds),
                "round_trip_us": round(worst.round_trip_us, 1),
                "apart_share": round(worst.apart_share, 2),
                "migrations": worst.migrations,
            },
            observations=[
                f"The helper is {worst.helper.pool.name}'s. "
                f"They traded {worst.hand_offs / worst.seconds:,.0f} wake-ups a second, "
                f"{worst.round_trip_us:.0f} µs a round trip; they were apart "
                f"{wording.percent(worst.apart_share)} of the time and migrated "
                f"{wording.count(worst.migrations, 'time')}.",
                _basis_of_cost(worst),
            ],
            why=f"{why}, so the kernel may place the two threads anywhere on "
            f"{wording.numbered('CPU', worst.cpus)}.",
            fixes=_fixes(scene, pairs),
        )
    ]
