"""# busy-wait

More ranks than CPUs, and the waiting ranks spin instead of yielding.

## What

The ranks queued for a CPU, and much of the time that they ran went into polling inside MPI, or
into a loop of empty `MPI_Test` or `MPI_Iprobe` calls, with more than 50 µs between yields or in
calls that never yield. MPICH 5.0, for one, can yield in `MPI_Recv` and still spin in `MPI_Probe`.
Oversubscribed ranks that yield, or that barely communicate, get a note.

## Why

A rank that waits for a message spins until the kernel takes its CPU away, milliseconds later.
The rank that would send the message is in the queue meanwhile, so every exchange costs whole
time slices.

## Example

    mpirun -H localhost:5 -n 5 ./app                              # on 2 cores
    mpirun --mca mpi_yield_when_idle 1 -H localhost:5 -n 5 ./app

## Fix safety

Safe: yielding changes no result. MPICH before 5.0 has no switch that works; `mpiwhy --cure`
supplies the yielding there. Fewer ranks change the job, so that is only advice.

## References

- https://github.com/open-mpi/ompi/issues/10426
"""

from collections import Counter

from mpiwhy import wording
from mpiwhy.analysis.episode import Cause
from mpiwhy.analysis.usage import spins_without_yielding
from mpiwhy.launchers.launch import Remedy
from mpiwhy.launchers.rewrite import launcher_of
from mpiwhy.libraries import mpi
from mpiwhy.placement.remedy import balance
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.cpu.summary import ContentionSummary, rebalanced, trouble_of
from mpiwhy.rules.finding import Finding, Fix
from mpiwhy.rules.fixes import fixes_for
from mpiwhy.rules.predicted_node import Crowding, PredictedNode

NAME = "busy-wait"
NOTICEABLE_SPIN = 0.2
# Linux adds 50 µs of timer slack to each, so times below that differ little.
SLEEPS_NS = (1, 100_000)


def _busiest_call(trouble: ContentionSummary) -> str | None:
    time_in: Counter[str] = Counter()
    for rank in trouble.typical.ranks:
        time_in.update(rank.status.ms_in_call)
    calls = (name for name, _ in time_in.most_common() if "init" not in name.lower())
    return next(calls, None)


def _fixes(trouble: ContentionSummary, call: str | None) -> list[Fix]:
    library, cpus = trouble.launcher.launch.library, len(trouble.typical.cpus)
    fewer = f"run at most {wording.count(cpus, 'rank')} at a time on these CPUs"
    if mpi.never_yields_in(library, call):
        return [Fix(f"No switch makes {library} yield in {call}: {fewer}")]
    if mpi.yield_switch(library):
        return trouble.fixes(rebalanced) or [Fix(f"Yielding is already asked for: {fewer}")]
    if library and library.name == "mpich":
        return [
            Fix(
                f"No working switch exists in {library}: let `mpiwhy --cure` supply the yielding, "
                f"{fewer}, or move to MPICH 5.0"
            )
        ]
    return [Fix(f"No switch is known for {library or 'this library'}: {fewer}")]


def find(scene: RuleContext) -> list[Finding]:
    if not (trouble := trouble_of(scene, Cause.SURPLUS_RANKS)):
        return []
    episode = trouble.typical
    ranks = wording.count(len(episode.ranks), "rank")
    if trouble.jobs_at_once > 1:
        ranks += f" of {trouble.jobs_at_once} launches"
    cpus = wording.count(len(episode.cpus), "CPU")
    yields_per_s = trouble.mean(lambda e: sum(u.yields_per_s for u in e.usages) / len(e.ranks))
    spins = trouble.mean(lambda e: spins_without_yielding(e.usages)) > 0.5
    call = _busiest_call(trouble)
    observed = f"Each rank queued for a CPU {wording.percent(trouble.queue_share)} of the time"
    why, fixes = "", []
    if scene.severity(trouble.cost_s) == "problem" or (
        spins and trouble.mpi_spin_share > NOTICEABLE_SPIN
    ):
        summary = f"{ranks} spin on {cpus} without yielding"
        observed += f", and spent {wording.percent(trouble.mpi_spin_share)} of its CPU time polling"
        observed += f", most of it in {call}." if call else "."
        why, fixes = trouble.launcher.why_spinning(), _fixes(trouble, call)
    else:
        manner = (
            "lose little to waiting"
            if spins or not episode.ranks[0].yields_when_idle
            else "yield while they wait"
        )
        seen = any(rank.uses_mpi for rank in episode.ranks)
        summary = f"{ranks} share {cpus}" + (f", but {manner}" if seen else "")
        observed += "."
    return [
        trouble.finding(
            NAME,
            summary=summary,
            observed=observed,
            why=why,
            fixes=fixes,
            call=call,
            yields_per_s=round(yields_per_s),
        )
    ]


def predict(node: PredictedNode) -> list[Finding]:
    if node.crowding is not Crowding.SURPLUS_RANKS:
        return []
    cpus = len(node.machine.allowed)
    summary = f"{len(node.ranks)} ranks would share {wording.count(cpus, 'CPU')}"
    if node.yields:
        why = "They yield while they wait, so this costs little."
        return [
            node.finding(NAME, node.ranks, summary=summary, why=why, fixes=[], is_problem=False)
        ]
    fixes = node.fixes(balance(node.load, move=node.used != node.machine.allowed))
    if not mpi.yield_switch(node.launch.library):
        fixes.append(Fix(f"Run at most {wording.count(cpus, 'rank')} on this node"))
    if node.yields is None:
        summary, why = f"{summary}, and may spin without yielding", "Most MPI libraries poll."
    else:
        summary, why = (
            f"{summary} and spin without yielding",
            launcher_of(node.launch).why_spinning(),
        )
    return [node.finding(NAME, node.ranks, summary=summary, why=why, fixes=fixes)]


def alternatives(scene: RuleContext) -> list[Fix]:
    """Sleeping in place of yielding."""
    trouble = trouble_of(scene, Cause.SURPLUS_RANKS)
    jobs = [job for job, _ in trouble.loads()] if trouble else []
    fixes = []
    for nanoseconds in SLEEPS_NS:
        sleep = Remedy(yield_when_idle=True, sleep_ns=nanoseconds)
        able = [job for job in jobs if mpi.sleep_switch(job.launch.library, nanoseconds)]
        fixes += fixes_for(scene.run, [(job, sleep) for job in able])
    return fixes


RULE = Rule(
    name=NAME,
    page=__doc__,
    symptoms="oversubscribed, 100% cpu, spin, polling, yield, too many ranks, slots",
    tags={Tag.SHORT_OF_CPUS, Tag.CURABLE},
    find=find,
    predict=predict,
    alternatives=alternatives,
)
