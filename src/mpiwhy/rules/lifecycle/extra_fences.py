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
from mpiwhy.libraries import transports
from mpiwhy.model.run import Job
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.finding import Finding, Fix, locate
from mpiwhy.rules.fixes import setting_fixes

NAME = "extra-fences"


def _counted(job: Job, made: list[Fence]) -> dict[str, list[Fence]]:
    is_open_mpi = job.launch.library and job.launch.library.name == "openmpi"
    fences = [fence for fence in made if not fence.is_ucx] if is_open_mpi else []
    return {p: [fence for fence in fences if fence.phase == p] for p in transports.OPEN_MPI_FENCES}


def _surplus(counted: dict[str, list[Fence]]) -> list[Fence]:
    return [
        f for phase, needed in transports.OPEN_MPI_FENCES.items() for f in counted[phase][needed:]
    ]


def _describe(fence: Fence) -> str:
    took = "" if fence.shortest_s is None else f", {fence.shortest_s * 1000:.1f} ms"
    return f"{fence.caller or '?'} ({'data' if fence.collects else 'barrier'}{took})"


def find(scene: RuleContext) -> list[Finding]:
    counted = {
        job: fences for job, made in scene.fences.items() if _surplus(fences := _counted(job, made))
    }
    if not counted:
        return []
    cost_s = sum(fence.shortest_s or 0.0 for each in counted.values() for fence in _surplus(each))
    job, fences = next(iter(counted.items()))
    made = {phase: len(each) for phase, each in fences.items()}
    needed = transports.OPEN_MPI_FENCES
    settings = {each: transports.fewer_fences(each.launch.library) for each in counted}
    fixes = setting_fixes(scene.run, settings, "skip the barriers of Init", is_safe=False)
    return [
        Finding(
            rule=NAME,
            severity=scene.severity(cost_s),
            where=locate(rank for each in counted for rank in each.ranks),
            summary=f"{made['init']} + {made['finalize']} fences in Init and Finalize, "
            f"where {needed['init']} + {needed['finalize']} would do",
            cost_s=round(cost_s, 4),
            evidence={"fences": made, "needed": needed},
            observations=[f"In Init: {wording.series(map(_describe, fences['init']))}."],
            why=f"{job.launch.library} repeats them, and each one grows with the number of nodes.",
            fixes=(fixes if made["init"] > needed["init"] else []) or [Fix("Report it upstream")],
        )
    ]


RULE = Rule(
    name=NAME,
    page=__doc__,
    symptoms="fence, barrier, modex, pmix, slow init, mpi_init, startup",
    tags={Tag.NOISY},
    needs_metric="fences.init",
    find=find,
)
