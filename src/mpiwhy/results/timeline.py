"""What each rank did when, and how many threads ran or waited. Times are since the run began."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise, repeat, takewhile
from typing import NamedTuple

from msgspec import Struct

from mpiwhy.activities import Activity
from mpiwhy.analysis import thresholds
from mpiwhy.analysis.sched import usage_between
from mpiwhy.libraries.stack_patterns import fence_caller
from mpiwhy.model.run import Node, Rank
from mpiwhy.model.thread import Thread
from mpiwhy.phases import Phase
from mpiwhy.recording.records import Row
from mpiwhy.results.run import Result
from mpiwhy.results.time_map import seconds_between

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
    in_mpi: float = 0.0  # of those that run, as far as their ranks were timed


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


def mpi_thread(rank: Rank) -> Thread | None:
    """The one whose calls the probe timed; None if it timed none."""
    threads = filter(None, (each.timed_thread for each in rank.processes))
    return max(threads, key=lambda thread: (thread.total.calls, thread.main), default=None)


def cpu_in_mpi_s(rank: Rank, edges: list[float]) -> list[float]:
    """Between each two times: at most how long its `mpi_thread` was on a CPU in MPI."""
    found, at = [0.0] * (len(edges) - 1), rank.timestamps
    for timed in rank.all_timed:
        record, spent_s = timed.record, timed.record.spent_s
        io_s = spent_s[Activity.IN_MPI_IO] + spent_s[Activity.IN_IO]
        for activity, shares, all_s in (
            (Activity.IN_MPI, record.mpi_shares, spent_s[Activity.IN_MPI]),
            (Activity.IN_MPI_IO, record.io_shares, io_s),
        ):
            if (on_cpu_s := spent_s[activity] - record.off_cpu_s[activity]) > 0:
                seconds = zip(found, seconds_between(timed, shares, edges), strict=True)
                found = [so_far + each_s * on_cpu_s / all_s for so_far, each_s in seconds]
    thread = mpi_thread(rank)
    for start, end in ((at.init_entered, at.init_left), (at.finalize_entered, at.finalize_left)):
        if not (thread and start):
            continue
        end = end or edges[-1]
        for step, (before, after) in enumerate(pairwise(edges)):
            if before < end and after > start:
                first, last = _run_us(thread, max(before, start)), _run_us(thread, min(after, end))
                found[step] += max(0.0, last - first) / 1e6
    return found


def _run_us(thread: Thread, time: float) -> float:
    """As `thread.at(time).run_us`, which is too slow for every rank of a large job."""
    if (after := bisect_left(thread.times, time)) == len(thread.times):
        return thread.total.run_us
    start = thread.times[after - 1] if after else thread.born
    early = thread.rows[after - 1].run_us if after else 0
    share = (time - start) / (thread.times[after] - start) if time > start else 0.0
    return early + (thread.rows[after].run_us - early) * share


def _seen_in_mpi_s(rank: Rank, thread: Thread) -> list[float]:
    """Of a thread that was not timed: up to each of its readings, by the agent's looks."""
    readings = zip([thread.born, *thread.times], [Row(), *thread.rows], strict=True)
    return [
        usage_between(rank, thread, before, after, end - start).mpi_spin * (end - start)
        if end > start
        else 0.0
        for (start, before), (end, after) in pairwise(readings)
    ]


def _readings(ranks: Iterable[Rank]) -> dict[tuple[float, float], list[float]]:
    """Microseconds run, queued and run in MPI, between the times at which they were read."""
    totals: dict[tuple[float, float], list[float]] = defaultdict(lambda: [0, 0, 0])
    for rank in ranks:
        caller = mpi_thread(rank)
        for thread in rank.threads:
            since, ran, queued = thread.born, 0, 0
            in_mpi_s: Iterable[float] = repeat(0)
            if thread is caller:
                in_mpi_s = cpu_in_mpi_s(rank, [since, *thread.times])
            elif caller and (thread.total.waiting_ms or thread.total.polling_ms):
                in_mpi_s = _seen_in_mpi_s(rank, thread)
            for at, row, mpi_s in zip(thread.times, thread.rows, in_mpi_s, strict=False):
                if at > since:
                    total, run_us = totals[since, at], max(0, row.run_us - ran)
                    total[0] += run_us
                    total[1] += max(0, row.queue_us - queued)
                    total[2] += mpi_s and min(run_us, 1e6 * mpi_s)
                    since, ran, queued = at, max(ran, row.run_us), max(queued, row.queue_us)
    return totals


def load_on(node: Node, origin: float, step_s: float, steps: int) -> list[Load]:
    running, queued, in_mpi = [0.0] * steps, [0.0] * steps, [0.0] * steps
    for times, (ran_us, queued_us, mpi_us) in _readings(node.ranks).items():
        start, end = ((time - origin) / step_s for time in times)
        for step in range(max(0, int(start)), min(steps, int(end) + 1)) if end > start else ():
            weight = max(0.0, min(end, step + 1) - max(start, step)) / (end - start) / step_s / 1e6
            running[step] += ran_us * weight
            queued[step] += queued_us * weight
            in_mpi[step] += mpi_us * weight
    return list(map(Load, running, queued, in_mpi))


def spread(nodes: list[Node], most_ranks: int) -> list[Node]:
    """All of them, or as many as have about so many ranks, taken evenly."""
    ranks = sum(len(node.ranks) for node in nodes)
    count = max(1, len(nodes) * most_ranks // ranks) if ranks > most_ranks else len(nodes)
    return [nodes[at * len(nodes) // count] for at in range(count)]


def tells_mpi_apart(nodes: Iterable[Node]) -> bool:
    """Whether their loads know how much of the running was in MPI."""
    ranks = (rank for node in nodes for rank in node.ranks if rank.uses_mpi or rank.is_unprobed)
    return all(rank.all_timed for rank in ranks)
