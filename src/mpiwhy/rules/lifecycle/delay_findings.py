"""Sums up and words the delays of a start or an end, for the two rules that report them."""

import os
from collections.abc import Callable

from mpiwhy import wording
from mpiwhy.analysis.delays import Delay, Place
from mpiwhy.launchers import programs
from mpiwhy.phases import Phase
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.failures.groups import describe_frame, named_frames
from mpiwhy.rules.finding import Finding, Findings, Fix, locate

_CALLS: dict[str, str] = {Phase.INIT: "MPI_Init", Phase.FINALIZE: "MPI_Finalize"}
MOST_KINDS = 3
BLOCKED_CPU_SHARE = 0.4  # a lower one is worth a mention


def _what(delay: Delay) -> str:
    call, doing = _CALLS.get(delay.phase), delay.activity
    when = f"in {call}" if call else "before MPI_Init"
    launcher = os.path.basename("".join(delay.job.launch.words[:1])) or "the launcher"
    match delay.place:
        case Place.LAUNCHER if delay.phase == Phase.EXIT:
            return f"{launcher}, after its last rank"
        case Place.LAUNCHER:
            ranks = "the last rank" if delay.is_straggler else "the ranks"
            return f"{launcher}, before it started {ranks}" + (f" ({doing})" if doing else "")
        case Place.CHILD:
            return f"a child process that kept {launcher} waiting"
        case Place.LOOKUP:
            return f"name lookup {when}"
        case Place.SLEEP:
            return f"a sleep in {doing}" if doing else f"a sleep {when}"
        case Place.FENCE:
            return f"waiting for all ranks in {call}"
        case Place.LIBRARY:
            return f"{doing} {when}" if doing else f"{call} itself"
        case Place.LOADING if delay.rank and programs.is_python(delay.rank.process.executable):
            return "loading and imports, or Python code before MPI_Init"
        case Place.LOADING:
            return "loading the program's libraries"
    return "the program or its wrapper, before MPI_Init"


def _details(delay: Delay) -> str:
    parts = []
    if delay.is_straggler and delay.rank:
        who = f"rank {delay.rank.number} on {delay.rank.node.host}"
        parts.append(f"the others waited for {who}")
    names = wording.series(f"`{wording.shorten(name, 60)}`" for name in delay.names[:3])
    if names and delay.place == Place.CHILD and delay.rank:
        parts.append(f"rank {delay.rank.number} left {names} behind on {delay.rank.node.host}")
    elif names and delay.place == Place.LOOKUP:
        parts.append(f"the lookup was of {names}")
    elif names:
        parts.append(f"{names} did not answer")
    if frames := named_frames(delay.frames)[:2]:
        parts.append(
            "the process was in " + ", called from ".join(frame.function for frame in frames)
        )
    elif delay.frames:
        parts.append(f"the process was seen in {describe_frame(delay.frames[0])}")
    elif delay.place == Place.LIBRARY:
        parts.append(
            "the function is not known: to see it, one call must last over a second, "
            "and Linux must let mpiwhy read the rank's stack"
        )
    share = None if delay.place == Place.FENCE else delay.cpu_share
    if share is not None and share < BLOCKED_CPU_SHARE:
        parts.append(f"it used a CPU only {wording.percent(share)} of that time")
    return "".join(f"; {part}" for part in parts)


def _overlap(delays: list[Delay]) -> float:
    """How many of these jobs ran at once, on average."""
    spans = sorted({delay.job.span for delay in delays})
    covered, reached = 0.0, spans[0][0]
    for start, end in spans:
        covered += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return max(1.0, sum(end - start for start, end in spans) / (covered or 1.0))


def _part(what: str, worst: Delay, seconds: float) -> dict[str, object]:
    return {
        "what": what,
        "phase": worst.phase,
        "place": worst.place,
        "activity": worst.activity,
        "seconds": round(seconds, 3),
        "names": worst.names,
        "frames": [describe_frame(frame) for frame in worst.frames],
    }


def delay_finding(
    context: RuleContext,
    delays: list[Delay],
    remedy: Callable[[list[Delay]], tuple[str, list[Fix]]],
) -> Findings:
    """`remedy` gives the reason and the fixes for the delays of the costliest kind."""
    if not delays:
        return
    by_kind: dict[str, list[Delay]] = {}
    for delay in sorted(delays, key=lambda each: -each.seconds):
        by_kind.setdefault(_what(delay), []).append(delay)
    overlap = _overlap(delays)
    costs = {what: sum(d.seconds for d in alike) / overlap for what, alike in by_kind.items()}
    kinds, cost_s = sorted(costs, key=lambda what: -costs[what]), sum(costs.values())
    if not context.worth_saying(cost_s):
        return
    worst = by_kind[kinds[0]][0]
    late = worst.rank if worst.is_straggler else None
    lead = f"rank {late.number} was late:" if late else "the job lost time on"
    blamed = ([d.rank] if d.is_straggler and d.rank else d.job.ranks for d in delays)
    why, fixes = remedy(by_kind[kinds[0]])
    yield Finding(
        severity=context.severity(cost_s),
        where=locate(rank for ranks in blamed for rank in ranks),
        summary=f"{lead} {kinds[0]}",
        cost_s=round(cost_s, 3),
        evidence={
            "late_rank": late.number if late else None,
            "parts": [_part(what, by_kind[what][0], costs[what]) for what in kinds],
        },
        observations=[
            f"{wording.duration(costs[what])} went into {what}{_details(by_kind[what][0])}."
            for what in kinds[:MOST_KINDS]
        ],
        why=why,
        fixes=fixes,
    )
