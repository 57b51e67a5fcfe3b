"""# slow-start

The launch or `MPI_Init` takes a material share of the run.

## What

It follows the last rank to arrive, and says where the time went: in the launcher, in loading and
imports, in name lookups, asleep, probing hardware or transports, or in fences. If the others
waited for one rank, it names that rank. What is ordinary for a job of that size costs nothing,
and neither does queueing for a CPU, which other rules explain. Under valgrind, a debugger or a
tracer, only sleeps and name lookups count.

## Why

A library opens every transport that it was built with, and some sleep or time out on hardware
that is not there. A name server that does not answer costs seconds. Python imports thousands of
small files, on every rank at once. The first fence makes all ranks wait for the slowest.

## Example

    mpiexec -n 2 ./hello                                   # Open MPI 5.0 sleeps for a second
    mpiexec --mca pml ob1 --mca btl self,sm -n 2 ./hello

## Fix safety

Safe for that job. Shared memory alone is offered only on one node and without spawning; do not
carry it over to several nodes, or to a program that passes GPU memory to MPI. A second run can be
faster merely because files are cached.

## References

- https://github.com/open-mpi/ompi/issues/10025
- https://github.com/pmodels/mpich/issues/3315
"""

from mpiwhy.analysis.delays import Delay, Place, start_delays
from mpiwhy.libraries.base import WITHOUT_DISPLAYS
from mpiwhy.libraries.stack_patterns import Activity
from mpiwhy.model.run import Run
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.finding import Findings, Fix
from mpiwhy.rules.fixes import setting_fixes, shared_memory_fixes
from mpiwhy.rules.lifecycle.delay_findings import delay_finding

_ADVICE = {
    Place.LAUNCHER: "Time `ssh HOST true` and a launch of `true`; under Slurm, see if a step "
    "holds the CPUs",
    Place.LOADING: "Keep the program and its packages on local disks or in one image, and import "
    "less before MPI starts",
    Place.PROGRAM: "Move that work after MPI_Init, or out of the launch",
    Place.SLEEP: "Remove that sleep, or the component that makes it",
    Place.FENCE: "Check the process manager and its network; `mpiwhy scale` shows how this grows",
    Place.LIBRARY: "Turn off the components that this machine does not need",
}


def _for_transports(run: Run, delays: list[Delay]) -> tuple[str, list[Fix]]:
    fixes = shared_memory_fixes(run, [delay.job for delay in delays])
    return (
        "The library opens and closes transports that this job does not use.",
        fixes or [Fix("Name the transport that the job uses, so that no other is opened")],
    )


def _remedy(run: Run, delays: list[Delay]) -> tuple[str, list[Fix]]:
    worst = delays[0]
    if worst.place == Place.LOOKUP or worst.activity == Activity.LOOKUP:
        return "A name server is slow, or does not answer.", [
            Fix("Put the nodes' own names into /etc/hosts, or mend /etc/resolv.conf")
        ]
    if worst.activity == Activity.TRANSPORTS:
        return _for_transports(run, delays)
    if worst.activity == Activity.DISPLAYS:
        settings = {delay.job: WITHOUT_DISPLAYS for delay in delays}
        return "hwloc looks for X displays and OpenCL devices.", setting_fixes(
            run, settings, "keep hwloc from probing them"
        )
    return "", [Fix(_ADVICE[worst.place])]


def find(context: RuleContext) -> Findings:
    delays = [delay for job in context.run.jobs for delay in start_delays(context.run, job)]
    return delay_finding(context, delays, lambda worst: _remedy(context.run, worst))


def alternatives(context: RuleContext) -> list[Fix]:
    return shared_memory_fixes(context.run, context.run.jobs)


RULE = Rule(
    name="slow-start",
    page=__doc__,
    symptoms="slow start, startup, slow launch, slow init, mpi_init, dns, imports, ssh",
    tags={Tag.NOISY},
    find=find,
    alternatives=alternatives,
)
NAME = RULE.name
