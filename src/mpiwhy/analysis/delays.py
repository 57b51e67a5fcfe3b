"""Where the time of a job's start and end went, beyond what is ordinary for its size.

Time spent queueing for a CPU is left to the rules that explain queueing.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

from mpiwhy.analysis.fences import PROTOCOLS
from mpiwhy.launchers import programs
from mpiwhy.libraries.stack_patterns import Activity, activity_in
from mpiwhy.model.processes import Frames, StackSnapshot
from mpiwhy.model.run import Job, Rank, Run

SMALLEST_S = 0.3
LAUNCHER_S, LAUNCHER_PER_RANK_S, REMOTE_S = 0.3, 0.01, 0.4
PROGRAM_S, PYTHON_S = 0.1, 0.5
INIT_S, INIT_CPU_PER_RANK_S = 0.3, 0.15
FINALIZE_S, FINALIZE_CPU_PER_RANK_S = 0.1, 0.03
PER_DOUBLING_S = 0.1  # of the number of nodes, in every step that they all take


class Place(StrEnum):
    LAUNCHER = "launcher"
    LOADING = "loading"
    PROGRAM = "program"
    LOOKUP = "lookup"
    SLEEP = "sleep"
    FENCE = "fence"
    LIBRARY = "library"
    CHILD = "child"


@dataclass
class Delay:
    job: Job
    phase: str
    place: Place
    seconds: float
    rank: Rank | None = None  # on which it was measured
    is_straggler: bool = False  # the others waited for that rank
    frames: Frames = ()
    activity: Activity | None = None
    names: list[str] = field(default_factory=list)  # looked up, not answering, or holding on
    cpu_share: float | None = None


def _spent(rank: Rank, start: float, end: float) -> tuple[float, float]:
    """The seconds that its main threads ran and queued, between two times of the run."""
    shift, mains = rank.node.shift, [t for t in rank.threads if t.main]
    rows = [(thread.at(start - shift), thread.at(end - shift)) for thread in mains]
    return (
        sum(after.run_us - before.run_us for before, after in rows) / 1e6,
        sum(after.queue_us - before.queue_us for before, after in rows) / 1e6,
    )


def _slowdown(rank: Rank, start: float, end: float) -> float:
    run_s, queue_s = _spent(rank, start, end)
    return 1 + queue_s / max(run_s, 0.02)


def _tree_s(job: Job) -> float:
    return PER_DOUBLING_S * math.log2(len(job.hosts))


def _explain(delay: Delay, sights: list[StackSnapshot]) -> Delay:
    """By the stacks that were taken meanwhile."""
    stacks = [sight.native for sight in sights if sight.native]
    votes = Counter(filter(None, map(activity_in, stacks)))
    delay.activity = next((activity for activity, _ in votes.most_common(1)), None)
    delay.frames = next((s for s in reversed(stacks) if activity_in(s) == delay.activity), ())
    delay.names = sorted({name for sight in sights for name in sight.look.unanswered})
    return delay


def _wrapped(job: Job, rank: Rank, phase: str, start: float) -> list[Delay]:
    """Its sleeps and name lookups in a phase, as far as they lie after `start`."""
    delays = []
    for wait, frames in rank.mpi_process.waits:
        if wait.phase == phase and wait.kind not in PROTOCOLS and wait.seconds:
            earlier = max(0.0, start - wait.at - rank.node.shift)
            seconds, names = max(0.0, wait.seconds - earlier), [wait.detail] if wait.detail else []
            place = Place.SLEEP if wait.kind == "sleep" else Place.LOOKUP
            delays.append(
                Delay(job, phase, place, seconds, rank, False, frames, activity_in(frames), names)
            )
    return delays


def _in_fences_s(rank: Rank, start: float, end: float) -> float:
    spans = (
        (wait.at + rank.node.shift, wait.seconds or end - start)
        for wait, _ in rank.mpi_process.waits
        if wait.kind in PROTOCOLS
    )
    return sum(max(0.0, min(end, at + seconds) - max(start, at)) for at, seconds in spans)


def _inside_mpi(job: Job, ranks: list[Rank], phase: str, ordinary_s: float) -> list[Delay]:
    """Init or Finalize, from the last arrival, on the rank that waited least for the others."""
    entries, exits = (
        [r.moment(f"{phase}_{edge}") or 0.0 for r in ranks] for edge in ("entered", "left")
    )
    start, end = max(entries), max(exits)
    if not (all(entries) and all(exits)) or end - start < SMALLEST_S:
        return []
    fenced = {rank: _in_fences_s(rank, start, end) for rank in ranks}
    own = {rank: left - start - fenced[rank] for rank, left in zip(ranks, exits, strict=True)}
    wrapped = {rank: _wrapped(job, rank, phase, start) for rank in ranks}
    named = {rank: sum(delay.seconds for delay in wrapped[rank]) for rank in ranks}
    rank = max(ranks, key=lambda each: (named[each] > SMALLEST_S, own[each]))
    run_s, queue_s = _spent(rank, start, end)
    rest_s = end - start - named[rank] - queue_s - ordinary_s - _tree_s(job)
    place = Place.FENCE if fenced[rank] > own[rank] - named[rank] - queue_s else Place.LIBRARY
    rest = Delay(job, phase, place, rest_s, rank, cpu_share=run_s / (end - start))
    sights = [
        sight
        for each in ranks
        for sight in each.node.sights.get(each.process.id, ())
        if start < sight.look.at + each.node.shift < end
    ]
    delays = [*wrapped[rank], _explain(rest, sights)]
    waited_s = sorted(fenced.values())[len(ranks) // 2] - fenced[rank]
    for delay in delays:
        delay.is_straggler = delay.place != Place.FENCE and waited_s > delay.seconds / 2
    return delays


def _before_init(job: Job, rank: Rank, entered: float) -> list[Delay]:
    shift = rank.node.shift
    start, loaded = rank.started + shift, rank.moment("loaded") or entered
    wrapped = _wrapped(job, rank, "launch", start)
    run_s, queue_s = _spent(rank, start, entered)
    rest_s = entered - start - queue_s - sum(delay.seconds for delay in wrapped)
    is_python = programs.is_python(rank.process.executable)
    was_late = loaded - rank.first.process.id[1] - shift > rest_s / 2
    is_loading = rank.mpi_process is rank.first if was_late else is_python
    place = Place.LOADING if is_loading else Place.PROGRAM
    rest_s -= PYTHON_S if is_python else PROGRAM_S
    share = run_s / max(entered - start, 0.01)
    return [*wrapped, Delay(job, "launch", place, rest_s, rank, cpu_share=share)]


def _launcher_s(job: Job) -> float:
    per_rank_s = LAUNCHER_PER_RANK_S * job.launch.ranks_per_host
    return LAUNCHER_S + per_rank_s + REMOTE_S * job.launch.leaves_node + 2 * _tree_s(job)


def _queued_behind_work(run: Run, job: Job, start: float, end: float) -> bool:
    """The steps of a task farm take turns, and lose nothing by it."""
    if not programs.is_srun(job.launch.executable) or end - start < LAUNCHER_S + SMALLEST_S:
        return False
    others = (
        each for each in run.jobs if each is not job and each.span[0] < end < each.span[1] + 2
    )
    return any(_spent(each.ranks[0], start, end)[0] > (end - start) / 10 for each in others)


def start_delays(run: Run, job: Job) -> list[Delay]:
    if run.is_attached:  # its start was not seen
        return []
    ranks = [rank for rank in job.ranks if rank.uses_mpi]
    arrivals = {r: r.moment("init_entered") or r.started + r.node.shift for r in ranks or job.ranks}
    late = max(arrivals, key=arrivals.__getitem__)
    delays = _before_init(job, late, arrivals[late]) if ranks else []
    started = late.started + late.node.shift
    if job.started and not _queued_behind_work(run, job, job.started, started):
        slowdown = _slowdown(late, started, late.moment("init_left") or started + 1)
        seconds = started - job.started - _launcher_s(job) * slowdown
        sights = run.home.sights.get(job.launcher_id, []) if run.home and job.launcher_id else []
        delays.append(_explain(Delay(job, "launch", Place.LAUNCHER, seconds, late), sights))
    lateness_s = arrivals[late] - sorted(arrivals.values())[(len(arrivals) - 1) // 2]
    for delay in delays:
        delay.is_straggler = bool(ranks) and lateness_s > delay.seconds / 2
    if ranks:
        delays += _inside_mpi(job, ranks, "init", INIT_S + INIT_CPU_PER_RANK_S * job.ranks_per_cpu)
    return [delay for delay in delays if delay.seconds >= SMALLEST_S]


def finalize_delays(job: Job) -> list[Delay]:
    ranks = [rank for rank in job.ranks if rank.uses_mpi and rank.mpi_process is rank.latest]
    ordinary_s = FINALIZE_S + FINALIZE_CPU_PER_RANK_S * job.ranks_per_cpu
    delays = _inside_mpi(job, ranks, "finalize", ordinary_s) if ranks and job.is_whole else []
    return [delay for delay in delays if delay.seconds >= SMALLEST_S]


def launcher_delay(run: Run, job: Job) -> list[Delay]:
    """From the end of the last rank to that of its launcher."""
    ends = [rank.outermost.ended and rank.outermost.ended + rank.node.shift for rank in job.ranks]
    relatives = [other for other in run.jobs if other.launcher_id == job.launcher_id]
    if not (job.started and job.launcher_id and job.is_whole and all(ends)) or len(relatives) > 1:
        return []
    until = min(job.ended or run.seen_until, run.interrupted_at or math.inf)
    seconds = until - max(filter(None, ends))
    holders = [(rank, each) for rank in job.ranks for each in rank.outermost.leftovers]
    if holders:
        names = list(dict.fromkeys(" ".join(each.argv) for _, each in holders))
        delay = Delay(job, "exit", Place.CHILD, seconds, holders[0][0], names=names)
    else:
        has_failed = any(
            r.outermost.status.exit_status != 0 or (r.uses_mpi and "finalize_left" not in r.moments)
            for r in job.ranks
        )
        delay = Delay(job, "exit", Place.LAUNCHER, 0 if has_failed else seconds - _launcher_s(job))
    return [delay] if delay.seconds >= SMALLEST_S else []
