"""# confined-threads

A rank's threads queue inside a narrow CPU mask while other CPUs of the job are idle.

## What

The busy threads of a rank wanted more CPUs than their mask holds, and CPUs that the job may use
stood idle. One thread in a bound rank is fine, and so is a narrow main thread whose workers are
spread out.

## Why

Launchers bind ranks without knowing how many threads they will start. Open MPI 4 binds to one
core when there are at most two ranks, Open MPI 5 always does, and srun gives a task one CPU.
MVAPICH 2 and 3 pin each rank to one CPU inside `MPI_Init`. Threads inherit that mask.

## Example

    OMP_NUM_THREADS=2 mpirun -n 1 ./app
    OMP_NUM_THREADS=2 mpirun --map-by slot:PE=2 -n 1 ./app

## Fix safety

Safe. Where the threads would not fit even then, the fix also lowers their number.

## References

- https://github.com/open-mpi/ompi/issues/4799
"""

from mpiwhy import wording
from mpiwhy.analysis.episode import Cause
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.cpu.pinning import others_idle, unpinning_fixes, why_pinned
from mpiwhy.rules.cpu.summary import threads_by_pool, trouble_of
from mpiwhy.rules.finding import Finding

NAME = "confined-threads"


def find(scene: RuleContext) -> list[Finding]:
    if not (trouble := trouble_of(scene, Cause.CONFINED_THREADS)):
        return []
    episode = trouble.typical
    sizes = threads_by_pool(episode.usages)
    summary = (
        f"{len(episode.usages)} threads are confined to {wording.count(len(episode.cpus), 'CPU')} "
        f"while {others_idle(trouble)}"
    )
    observed = (
        f"The threads, from {wording.series(pool.name for pool in sizes) or 'the program'}, "
        f"each queued for a CPU {wording.percent(trouble.queue_share)} of the time."
    )
    pools = {pool.name: size for pool, size in sizes.items()}
    return [
        trouble.finding(
            NAME, summary, observed, why_pinned(trouble), unpinning_fixes(trouble), pools=pools
        )
    ]
