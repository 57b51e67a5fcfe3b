"""# slow-exit

`MPI_Finalize`, or the launcher after its ranks, lingers.

## What

Finalize is timed from the arrival of the last rank, so ranks that wait for a late one do not
count, nor does the program's own work after it. Sleeps and fences are measured, and stacks of a
long Finalize name the rest, such as connection set-up on a fabric without sockets. If the launcher
outlives its ranks, the processes that still hold its pipes are named. Under valgrind, a
debugger or a tracer, only those processes, sleeps and name lookups count.

## Why

A launcher reads its ranks' output until the last writer has closed it, and a child that a rank
left in the background is such a writer. Some transports say goodbye to every peer, and must
connect to each one first.

## Example

    mpiexec -n 2 sh -c 'monitor & ./app'
    mpiexec -n 2 sh -c 'monitor >/dev/null 2>&1 & ./app'

## Fix safety

There is only advice. Switches that skip Finalize's barrier can lose messages.

## References

- https://github.com/pmodels/mpich/issues/6856
- https://github.com/ofi-cray/libfabric-cray/issues/932
"""

from mpiwhy.analysis.delays import Delay, Place, exit_delays
from mpiwhy.libraries.stack_patterns import Activity
from mpiwhy.phases import Phase
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.finding import Findings, Fix
from mpiwhy.rules.lifecycle.delay_findings import delay_finding
from mpiwhy.rules.network.finalize_connection_storm import has_storm


def _remedy(delays: list[Delay]) -> tuple[str, list[Fix]]:
    worst = delays[0]
    if worst.place == Place.CHILD:
        return "A launcher waits until everything that has its pipes has ended.", [
            Fix("End that process with its rank, or redirect its output and close PMI_FD in it")
        ]
    if worst.activity == Activity.CONNECTING:
        return "The library connects to its peers only to say goodbye.", [
            Fix("Use another transport or a later library; `mpiwhy scale` shows how this grows")
        ]
    if worst.place == Place.LAUNCHER:
        return "", [Fix("Look for slow storage under TMPDIR, or much output left to forward")]
    return "", [Fix("Check the callbacks on MPI_COMM_SELF and any profiler, then the transport")]


def find(context: RuleContext) -> Findings:
    delays = [
        delay
        for job in context.sound_jobs
        for delay in exit_delays(context.run, job)
        if not (delay.phase is Phase.FINALIZE and has_storm(context, job))
    ]
    return delay_finding(context, delays, _remedy)


RULE = Rule(
    name="slow-exit",
    page=__doc__,
    symptoms="slow finalize, mpi_finalize, does not exit, shutdown, background process",
    tags={Tag.NOISY},
    find=find,
)
NAME = RULE.name
