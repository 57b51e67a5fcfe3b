"""The charts over time: what each rank did when, and how many threads ran or waited for a CPU."""

import math
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from mpiwhy import wording
from mpiwhy.model.run import Job, Node, Rank, Run
from mpiwhy.phases import Phase
from mpiwhy.report.phrases.outcome import span_name
from mpiwhy.report.phrases.tables import notable_jobs
from mpiwhy.results import timeline
from mpiwhy.results.run import Result
from mpiwhy.results.timeline import Load, Span, load_on

MOST_ROWS = 32  # of a timeline; more ranks are drawn in bands
MOST_JOBS_BY_RANK = 5
MOST_FENCES = 24
NARROW = 0.05  # of the job: its start and end then get a chart of their own
SHORTEST_S = 0.001
_START, _END = (Phase.LAUNCH, Phase.INIT), (Phase.FINALIZE, Phase.EXIT)
STEPS = 100
MOST_RANKS_READ = 2048  # for the load; the other nodes are taken to be like theirs
STANDS_OUT = 2.0  # times the queueing of the other nodes
LEAST_QUEUED = 0.25  # threads, on average
HEADROOM = 1.12
FARTHEST_LIMIT = 4  # times the peak; a line for the CPUs beyond that would flatten the curves
MOSTLY_READ = 0.9  # of the run


def _round_step(length: float, most: int) -> float:
    """1, 2 or 5 times a power of ten, so that `length` holds at most so many."""
    power = 10.0 ** math.floor(math.log10(length / most))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if length / power / factor <= most)


class Axis(NamedTuple):
    start: float
    end: float

    @property
    def length(self) -> float:
        return self.end - self.start

    def percent(self, time: float) -> float:
        return round(100 * max(0.0, min((time - self.start) / self.length, 1.0)), 2)

    def ticks(self, most: int) -> list[tuple[float, str]]:
        length = self.length
        size, unit = (3600, "h") if length > 18_000 else (60, "min") if length > 300 else (1, "s")
        step = _round_step(length / size, most)
        decimals = max(0, -math.floor(math.log10(step)))
        counts = range(math.ceil(self.start / size / step), int(self.end / size / step) + 1)
        return [(self.percent(n * step * size), f"{n * step:,.{decimals}f} {unit}") for n in counts]


class Row(NamedTuple):
    label: str
    rank: Rank
    spans: list[Span]


class Timeline(Struct):
    title: str
    axis: Axis
    rows: list[Row]
    close_ups: list["Timeline"] = []
    caption: str = ""


def _oddness(job: Job, origin: float) -> dict[Rank, tuple[int, float]]:
    """How rare a rank's last state is, and how far its phases end from the job's median."""
    ends = {rank: timeline.phase_spans(rank, origin) for rank in job.ranks}
    times: dict[str, list[float]] = {}
    states: dict[object, list[Rank]] = {}
    for rank, spans in ends.items():
        last = [spans[-1], *timeline.wait_spans(rank, origin)]
        states.setdefault(tuple(map(span_name, last)), []).append(rank)
        for span in spans:
            times.setdefault(span.kind, []).append(span.end)
    usual = {kind: median(each) for kind, each in times.items()}
    return {
        rank: (-len(alike), max(abs(span.end - usual[span.kind]) for span in ends[rank]))
        for alike in states.values()
        for rank in alike
    }


def _row(label: str, rank: Rank, origin: float) -> Row:
    fences = timeline.fence_spans(rank, origin)
    longest = sorted(fences, key=lambda span: span.start - span.end)[:MOST_FENCES]
    spans = timeline.phase_spans(rank, origin) + timeline.wait_spans(rank, origin) + longest
    return Row(label, rank, spans)


def _timeline(title: str, rows: list[Row], kinds: tuple[str, ...] = ()) -> Timeline:
    """Over the spans of these kinds, or over all."""
    spans = [span for row in rows for span in row.spans if not kinds or span.kind in kinds]
    start = min((span.start for span in spans), default=0.0)
    end = max([start + SHORTEST_S, *(span.end for span in spans)])
    return Timeline(title, Axis(start, end), rows)


def _band_label(band: list[Rank]) -> str:
    return f"rank {band[0].number}" if len(band) == 1 else f"{band[0].number}-{band[-1].number}"


def _by_rank(job: Job, origin: float, title: str) -> Timeline:
    ranks, oddness = sorted(job.ranks, key=lambda rank: rank.number), _oddness(job, origin)
    size = math.ceil(len(ranks) / MOST_ROWS)
    bands = [ranks[at : at + size] for at in range(0, len(ranks), size)]
    rows = [_row(_band_label(band), max(band, key=oddness.__getitem__), origin) for band in bands]
    whole = _timeline(title, rows)
    ends = (
        _timeline("The start, enlarged", rows, _START),
        _timeline("The end, enlarged", rows, _END),
    )
    longest = NARROW * whole.axis.length
    whole.close_ups = [each for each in ends if 2 * SHORTEST_S < each.axis.length < longest]
    if size > 1:
        whole.caption = f"Each row stands for {size:,} ranks, and shows the most unusual of them."
    return whole


def _by_job(result: Result, run: Run, origin: float) -> Timeline:
    rows = []
    for job in (run.jobs[number] for number in notable_jobs(result, MOST_ROWS)):
        oddness = _oddness(job, origin)
        oddest = max(oddness, key=oddness.__getitem__)
        rows.append(_row(job.test or f"job {job.number}", oddest, origin))
    caption = "Each row stands for a job, and shows its most unusual rank."
    if hidden := len(run.jobs) - len(rows):
        caption += f" Not shown: {wording.count(hidden, 'shorter job')}."
    return replace(_timeline("All jobs", rows), caption=caption)


def timelines(result: Result, run: Run) -> list[Timeline]:
    origin = run.started
    if len(run.jobs) < 2:
        return [_by_rank(job, origin, "") for job in run.jobs]
    jobs = [run.jobs[number] for number in notable_jobs(result, MOST_JOBS_BY_RANK)]
    by_rank = [_by_rank(j, origin, wording.joined(": ", f"Job {j.number}", j.test)) for j in jobs]
    return [_by_job(result, run, origin), *by_rank]


class LoadChart(Struct, kw_only=True):
    """Its heights are percentages, and its outlines SVG points in a square of 100."""

    title: str
    caption: str
    axis: Axis
    working: str  # outside MPI; empty if that cannot be told
    running: str
    wanting: str
    cpus: int
    cpus_height: float | None
    levels: list[tuple[float, str]]


def _outline(heights: list[float]) -> str:
    edges = pairwise(100 * step / len(heights) for step in range(len(heights) + 1))
    steps = (
        f"{a:g},{100 - h:.1f} {b:g},{100 - h:.1f}" for (a, b), h in zip(edges, heights, strict=True)
    )
    return f"0,100 {' '.join(steps)} 100,100"


def _load_chart(
    title: str, loads: dict[Node, list[Load]], nodes: list[Node], run: Run
) -> LoadChart:
    """The loads stand for all of `nodes`."""
    steps = list(zip(*loads.values(), strict=True))
    running = [sum(load.running for load in step) for step in steps]
    wanting = [sum(load.running + load.queued for load in step) for step in steps]
    working = [sum(load.running - load.in_mpi for load in step) for step in steps]
    cpus = sum(len(frozenset[int]().union(*{r.allowed_cpus for r in n.ranks})) for n in nodes)
    is_split = timeline.tells_mpi_apart(run.nodes)
    peak = max(1.0, *wanting)
    top = HEADROOM * (max(peak, cpus) if cpus <= FARTHEST_LIMIT * peak else peak)
    level = max(1, round(_round_step(top, 5)))
    share = wording.percent(1 - sum(running) / sum(wanting))
    read = (t.times[-1] for n in loads for r in n.ranks for t in r.threads if t.times)
    read_s, axis = max(read) - run.started, Axis(0.0, run.wall_s)
    caption = f"When a thread was ready to run, it waited for a CPU {share} of the time."
    if read_s < MOSTLY_READ * axis.end:
        caption += f" No thread was measured after {wording.duration(read_s)}."
    return LoadChart(
        title=title,
        caption=caption,
        axis=axis,
        working=_outline([100 * threads / top for threads in working]) if is_split else "",
        running=_outline([100 * threads / top for threads in running]),
        wanting=_outline([100 * threads / top for threads in wanting]),
        cpus=cpus,
        cpus_height=round(100 * cpus / top, 1) if 0 < cpus < top else None,
        levels=[(round(100 * n / top, 1), f"{n:,}") for n in range(0, int(top) + 1, level)],
    )


def _queued_s(node: Node) -> float:
    return sum([thread.total.queue_us for rank in node.ranks for thread in rank.threads]) / 1e6


def load_charts(run: Run) -> list[LoadChart]:
    nodes = [n for n in run.nodes if any(t.times for rank in n.ranks for t in rank.threads)]
    if run.wall_s <= 0 or not nodes:
        return []
    queued_s = {node: _queued_s(node) for node in nodes}
    worst = max(nodes, key=queued_s.__getitem__)
    others = [node for node in nodes if node is not worst]
    read = timeline.spread(others, MOST_RANKS_READ)
    loads = {n: load_on(n, run.started, run.wall_s / STEPS, STEPS) for n in (worst, *read)}
    if not any(any(load) for steps in loads.values() for load in steps):
        return []
    if not others:
        return [_load_chart("", loads, nodes, run)]
    title, scale = f"All {len(nodes):,} nodes", len(others) / len(read)
    if scale > 1:
        title += f", estimated from {len(loads):,} of them"
        loads |= {n: [Load(*(scale * each for each in load)) for load in loads[n]] for n in read}
    overall = _load_chart(title, loads, nodes, run)
    usual_s = sum(queued_s[node] for node in others) / len(others)
    if queued_s[worst] <= max(STANDS_OUT * usual_s, LEAST_QUEUED * run.wall_s):
        return [overall]
    title = f"{worst.host}, where threads waited most"
    return [_load_chart(title, {worst: loads[worst]}, [worst], run), overall]
