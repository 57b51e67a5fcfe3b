"""What each rank did when, and how many threads ran or waited. Times are since the run began."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from msgspec import Struct

from mpiwhy.analysis import thresholds
from mpiwhy.libraries.stack_patterns import fence_caller
from mpiwhy.model.run import Node, Rank
from mpiwhy.phases import Phase
from mpiwhy.results.run import Result

FENCE, WAIT = "fence", "wait"


class Span(Struct, frozen=True):
    kind: str  # a phase, FENCE or WAIT
    name: str
    start: float
    end: float
    function: str | None = None  # that it was in
    is_finished: bool = True
    has_mpi: bool = True


class Load(NamedTuple):
    """Threads of ranks, on average over a step of time."""

    running: float
    queued: float


def phase_totals(result: Result) -> tuple[dict[Phase, float], Phase | None]:
    """Seconds, summed over the jobs; and the phase that a lone job never left, if there is one."""
    jobs = result.jobs
    totals = {
        phase: sum(known)
        for phase in Phase
        if (known := [seconds for job in jobs if (seconds := job.phases_s[phase]) is not None])
    }
    if len(jobs) != 1 or not jobs[0].library or not totals:
        return totals, None
    has_finished = result.exit_code == 0 and result.verdict != "failed" and not jobs[0].failure
    missing = next((phase for phase in Phase if phase not in totals), Phase.EXIT)
    if has_finished or missing is Phase.EXIT:
        return totals, None
    if missing is Phase.FINALIZE and Phase.EXIT in totals:  # it ended before it got there
        return totals, Phase.RUN
    # It was cut short in that phase, or is there still.
    passed = {phase: totals[phase] for phase in takewhile(totals.__contains__, Phase)}
    return {**passed, missing: max(0.0, result.wall_s - sum(passed.values()))}, missing


def _last_seen(rank: Rank) -> float:
    return rank.ended or rank.seen_until


def phase_spans(rank: Rank, origin: float) -> list[Span]:
    """They follow each other without a gap, even where the nodes' clocks disagree."""
    born, last = rank.started, _last_seen(rank)
    start = max(0.0, min(rank.job.started or born, born) - origin)
    if not rank.uses_mpi:
        began = max(start, born - origin)
        return [
            Span(Phase.LAUNCH, Phase.LAUNCH, start, began),
            Span(Phase.RUN, Phase.RUN, began, max(began, last - origin), has_mpi=False),
        ]
    spans, launcher_ended = [], max(last, rank.job.ended or last)
    at = rank.timestamps
    ends = at.init_entered, at.init_left, at.finalize_entered, at.finalize_left, launcher_ended
    for phase, reached in zip(Phase, ends, strict=True):
        end = max(start, (reached or rank.gone_at or last) - origin)
        spans.append(Span(phase, phase, start, end, is_finished=bool(reached)))
        if not reached:
            break
        start = end
    return spans


def fence_spans(rank: Rank, origin: float) -> list[Span]:
    spans = []
    for wait in rank.fences:
        end = max(wait.at, _last_seen(rank)) if wait.seconds is None else wait.at + wait.seconds
        times, caller = (wait.at - origin, end - origin), fence_caller(wait.frames)
        spans.append(Span(FENCE, wait.kind, *times, caller, is_finished=wait.seconds is not None))
    return sorted(spans, key=lambda span: span.start)


def wait_spans(rank: Rank, origin: float) -> list[Span]:
    """The long call that it was in when last seen."""
    if not (waiting := rank.latest.status.waiting):
        return []
    start, end = waiting.since, rank.gone_at or _last_seen(rank)
    span = Span(WAIT, "waiting", start - origin, end - origin, function=waiting.call)
    return [span] if end - start >= thresholds.SHORTEST_HANG_S else []


def _readings(ranks: Iterable[Rank]) -> dict[tuple[float, float], list[int]]:
    """Microseconds run and queued, between the times at which they were read."""
    totals: dict[tuple[float, float], list[int]] = defaultdict(lambda: [0, 0])
    for thread in (thread for rank in ranks for thread in rank.threads):
        since, ran, queued = thread.born, 0, 0
        for at, row in zip(thread.times, thread.rows, strict=True):
            if at > since:
                total = totals[since, at]
                total[0] += max(0, row.run_us - ran)
                total[1] += max(0, row.queue_us - queued)
                since, ran, queued = at, max(ran, row.run_us), max(queued, row.queue_us)
    return totals


def load_on(node: Node, origin: float, step_s: float, steps: int) -> list[Load]:
    running, queued = [0.0] * steps, [0.0] * steps
    for times, (ran_us, queued_us) in _readings(node.ranks).items():
        start, end = ((time - origin) / step_s for time in times)
        for step in range(max(0, int(start)), min(steps, int(end) + 1)) if end > start else ():
            weight = max(0.0, min(end, step + 1) - max(start, step)) / (end - start) / step_s / 1e6
            running[step] += ran_us * weight
            queued[step] += queued_us * weight
    return list(map(Load, running, queued))
