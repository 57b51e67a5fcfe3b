"""What each rank did when, and how many threads ran or queued. Times are since the run began."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from mpiwhy.analysis.fences import fences_in
from mpiwhy.analysis.hangs import SHORTEST_S, gone_at
from mpiwhy.analysis.phases import PHASES
from mpiwhy.libraries.stack_patterns import fence_caller
from mpiwhy.model.run import Node, Rank, Run
from mpiwhy.results.run import Result

_ENDED_BY = ("init_entered", "init_left", "finalize_entered", "finalize_left")


class Span(NamedTuple):
    kind: str  # a phase, "fence" or "wait"
    name: str
    start: float
    end: float


class Load(NamedTuple):
    """Threads of ranks, on average over a step of time."""

    running: float
    queued: float


def _last_seen(rank: Rank) -> float:
    return (rank.ended or rank.seen_until) + rank.node.shift


def phase_spans(rank: Rank, origin: float) -> list[Span]:
    """They follow each other without a gap, even where the nodes' clocks disagree."""
    born, last = rank.started + rank.node.shift, _last_seen(rank)
    start = max(0.0, min(rank.job.started or born, born) - origin)
    if not rank.uses_mpi:
        began = max(start, born - origin)
        return [
            Span("launch", "launch", start, began),
            Span("run", "run, no MPI call seen", began, max(began, last - origin)),
        ]
    spans, launcher_ended = [], max(last, rank.job.ended or last)
    for phase, reached in zip(PHASES, [*map(rank.moment, _ENDED_BY), launcher_ended], strict=True):
        end = max(start, (reached or gone_at(rank) or last) - origin)
        spans.append(Span(phase, phase if reached else f"{phase}, unfinished", start, end))
        if not reached:
            break
        start = end
    return spans


def fence_spans(rank: Rank, origin: float) -> list[Span]:
    spans = []
    for wait, frames in fences_in(rank):
        start, caller = wait.at + rank.node.shift, fence_caller(frames)
        end = max(start, _last_seen(rank)) if wait.seconds is None else start + wait.seconds
        name = wait.kind + f" in {caller}" * bool(caller) + ", unfinished" * (wait.seconds is None)
        spans.append(Span("fence", name, start - origin, end - origin))
    return sorted(spans, key=lambda span: span.start)


def wait_spans(rank: Rank, origin: float) -> list[Span]:
    """The long call that it was in when last seen."""
    if not (waiting := rank.latest.status.waiting):
        return []
    start, end = waiting.since + rank.node.shift, gone_at(rank) or _last_seen(rank)
    span = Span("wait", f"waiting in {waiting.call}", start - origin, end - origin)
    return [span] if end - start >= SHORTEST_S else []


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
        start, end = ((time + node.shift - origin) / step_s for time in times)
        for step in range(max(0, int(start)), min(steps, int(end) + 1)) if end > start else ():
            weight = max(0.0, min(end, step + 1) - max(start, step)) / (end - start) / step_s / 1e6
            running[step] += ran_us * weight
            queued[step] += queued_us * weight
    return list(map(Load, running, queued))


def moments_of(result: Result, run: Run) -> list[tuple[float, str]]:
    """When mpiwhy or a signal interfered."""
    cause = "mpiwhy began to stop the command" if run.stop else "a signal was sent to the command"
    ended = [(run.interrupted_at - run.started, cause)] if run.interrupted_at else []
    return sorted([(change.at_s, change.summary) for change in result.changes] + ended)
