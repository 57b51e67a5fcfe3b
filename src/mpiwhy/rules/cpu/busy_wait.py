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
from mpiwhy.analysis import thresholds
from mpiwhy.analysis.contention import Cause
from mpiwhy.analysis.sched import spins_without_yielding
from mpiwhy.launchers.launch import Remedy
from mpiwhy.launchers.registry import launcher_of
from mpiwhy.placement.remedy import balance
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.cpu.summary import ContentionSummary, rebalanced, summarise_cause
from mpiwhy.rules.finding import Findings, Fix
from mpiwhy.rules.fixes import fixes_for
from mpiwhy.rules.predicted_node import Crowding, PredictedNode

# Linux adds 50 µs of timer slack to each, so times below that differ little.
SLEEPS_NS = (1, 100_000)


def _busiest_call(contention: ContentionSummary) -> str | None:
    time_in: Counter[str] = Counter()
    for rank in contention.typical.ranks:
        time_in.update(rank.status.ms_in_call)
    calls = (name for name, _ in time_in.most_common() if "init" not in name.lower())
    return next(calls, None)


def _fixes(contention: ContentionSummary, call: str | None) -> list[Fix]:
    mpi, cpus = contention.launcher.launch.mpi, len(contention.typical.cpus)
    fewer = f"run at most {wording.count(cpus, 'rank')} at a time on these CPUs"
    if mpi.never_yields_in(call):
        return [Fix(f"No switch makes {mpi.label} yield in {call}: {fewer}")]
    if mpi.yield_switch:
        return contention.fixes(rebalanced) or [Fix(f"Yielding is already asked for: {fewer}")]
    if mpi.first_to_yield:
        return [
            Fix(
                f"No working switch exists in {mpi.label}: let `mpiwhy --cure` supply the "
                f"yielding, {fewer}, or move to {mpi.title} {mpi.first_to_yield}"
            )
        ]
    return [Fix(f"No switch is known for {mpi.label or 'this library'}: {fewer}")]


def find(context: RuleContext) -> Findings:
    if not (contention := summarise_cause(context, Cause.SURPLUS_RANKS)):
        return
    typical = contention.typical
    ranks, cpus = contention.who, wording.count(len(typical.cpus), "CPU")
    yields_per_s = contention.mean(lambda e: sum(u.yields_per_s for u in e.usages) / len(e.ranks))
    spins = contention.mostly(lambda each: spins_without_yielding(each.usages))
    call = _busiest_call(contention)
    observed = f"Each rank {contention.waited}"
    why, fixes = "", []
    if context.severity(contention.cost_s) == "problem" or (
        spins and contention.mpi_spin_share > thresholds.NOTICEABLE_SPIN_SHARE
    ):
        summary = f"{ranks} spin on {cpus} without yielding"
        observed += (
            f", and spent {wording.percent(contention.mpi_spin_share)} of its CPU time polling"
        )
        observed += f", most of it in {call}." if call else "."
        why, fixes = contention.launcher.why_spinning(), _fixes(contention, call)
    else:
        manner = (
            "lose little to waiting"
            if spins or not typical.ranks[0].yields_when_idle
            else "yield while they wait"
        )
        uses_mpi = any(rank.uses_mpi for rank in typical.ranks)
        summary = f"{ranks} share {cpus}" + (f", but {manner}" if uses_mpi else "")
        observed += "."
    yield contention.finding(
        summary=summary,
        observed=observed,
        why=why,
        fixes=fixes,
        call=call,
        yields_per_s=round(yields_per_s),
    )


def predict(node: PredictedNode) -> Findings:
    if node.crowding is not Crowding.SURPLUS_RANKS:
        return
    cpus = len(node.machine.allowed)
    summary = f"{len(node.ranks)} ranks would share {wording.count(cpus, 'CPU')}"
    fixes = []
    if node.yields:
        why = "They yield while they wait, so this costs little."
    elif node.yields is None:
        summary, why = f"{summary}, and may spin without yielding", "Most MPI libraries poll."
    else:
        summary += " and spin without yielding"
        why = launcher_of(node.launch).why_spinning()
    if not node.yields:
        fixes = node.fixes(balance(node.load, move=node.used != node.machine.allowed))
        if not node.launch.mpi.yield_switch:
            fixes.append(Fix(f"Run at most {wording.count(cpus, 'rank')} on this node"))
    yield node.finding(
        node.ranks, summary=summary, why=why, fixes=fixes, is_problem=not node.yields
    )


def alternatives(context: RuleContext) -> list[Fix]:
    """Sleeping in place of yielding."""
    contention = summarise_cause(context, Cause.SURPLUS_RANKS)
    jobs = [job for job, _ in contention.loads()] if contention else []
    fixes = []
    for nanoseconds in SLEEPS_NS:
        sleep = Remedy(yield_when_idle=True, sleep_ns=nanoseconds)
        able = [job for job in jobs if job.launch.mpi.sleep_switch(nanoseconds)]
        fixes += fixes_for(context.run, [(job, sleep) for job in able])
    return fixes


RULE = Rule(
    name="busy-wait",
    page=__doc__,
    symptoms="oversubscribed, 100% cpu, spin, polling, yield, slots, slower with more ranks",
    tags={Tag.SHORT_OF_CPUS, Tag.CURABLE},
    find=find,
    predict=predict,
    alternatives=alternatives,
)
NAME = RULE.name
