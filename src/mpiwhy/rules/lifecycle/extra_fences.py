"""# extra-fences

The library makes more fences than it needs.

## What

Open MPI needs two fences in Init, one to exchange addresses and one to wait until transports are
ready, and one in Finalize. The one that UCX adds at the end is not counted, nor are MPICH's
ordinary barriers. The cost is the time of the surplus ones on the rank that waited least.

## Why

Open MPI 5.0 makes the two of Init twice. On one node that is milliseconds. Each fence is a
collective of all the daemons, so on thousands of nodes it is seconds.

## Example

    mpiexec -n 2 ./hello                          # Open MPI 5.0: four, then one
    mpiexec --mca async_mpi_init 1 -n 2 ./hello

## Fix safety

Unsafe: the switch drops both barriers, so a rank can send before its peer's transport is ready.
`pmix_base_async_modex` is never offered, as in 5.0 it makes some launches fail.

## References

- https://github.com/open-mpi/ompi/issues/11166
"""

from mpiwhy import wording
from mpiwhy.analysis.fences import Fence
from mpiwhy.model.run import Job
from mpiwhy.phases import Phase
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.finding import Finding, Findings, Fix, locate
from mpiwhy.rules.fixes import setting_fixes


def _counted(job: Job, made: list[Fence]) -> dict[str, list[Fence]]:
    own = [fence for fence in made if not fence.is_ucx]
    return {phase: [f for f in own if f.phase == phase] for phase in job.launch.mpi.needed_fences}


def _surplus(job: Job, made: list[Fence]) -> list[Fence]:
    needed = job.launch.mpi.needed_fences
    return [f for phase, fences in _counted(job, made).items() for f in fences[needed[phase] :]]


def _describe(fence: Fence) -> str:
    took = "" if fence.shortest_s is None else f", {fence.shortest_s * 1000:.1f} ms"
    return f"{fence.caller or '?'} ({'data' if fence.collects else 'barrier'}{took})"


def find(context: RuleContext) -> Findings:
    surplus = {job: extra for job, made in context.fences.items() if (extra := _surplus(job, made))}
    if not surplus:
        return
    cost_s = sum(fence.shortest_s or 0.0 for each in surplus.values() for fence in each)
    job = next(iter(surplus))
    fences, needed = _counted(job, context.fences[job]), job.launch.mpi.needed_fences
    made = {phase: len(each) for phase, each in fences.items()}
    settings = {each: each.launch.mpi.fewer_fences for each in surplus}
    fixes = setting_fixes(context.run, settings, "skip the barriers of Init", is_safe=False)
    yield Finding(
        severity=context.severity(cost_s),
        where=locate(rank for each in surplus for rank in each.ranks),
        summary=f"{made[Phase.INIT]} + {made[Phase.FINALIZE]} fences in Init and Finalize, "
        f"where {needed[Phase.INIT]} + {needed[Phase.FINALIZE]} would do",
        cost_s=round(cost_s, 4),
        evidence={"fences": made, "needed": needed},
        observations=[f"In Init: {wording.series(map(_describe, fences[Phase.INIT]))}."],
        why=f"{job.launch.library} repeats them, and each one grows with the number of nodes.",
        fixes=fixes
        if fixes and made[Phase.INIT] > needed[Phase.INIT]
        else [Fix("Report it upstream")],
    )


RULE = Rule(
    name="extra-fences",
    page=__doc__,
    symptoms="fence, barrier, modex, pmix, slow init, mpi_init, startup",
    tags={Tag.NOISY},
    needs_metric="fences.init",
    find=find,
)
NAME = RULE.name
