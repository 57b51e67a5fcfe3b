"""Charts of how many threads ran and how many waited for a CPU, over the time of the run."""

from dataclasses import dataclass
from itertools import pairwise

from mpiwhy import wording
from mpiwhy.model.run import Node, Run
from mpiwhy.report.html.axis import Axis, round_step
from mpiwhy.results.timeline import Load, load_on

STEPS = 100
STANDS_OUT = 2.0  # times the queueing of the other nodes
LEAST_QUEUED = 0.25  # threads, on average
HEADROOM = 1.12
FARTHEST_LIMIT = 4  # times the peak; a line for the CPUs beyond that would flatten the curves
MOSTLY_READ = 0.9  # of the run


@dataclass(kw_only=True)
class Chart:
    """Its heights are percentages, and its outlines SVG points in a square of 100."""

    title: str
    caption: str
    axis: Axis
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


def _queued(loads: list[Load]) -> float:
    return sum(load.queued for load in loads)


def _chart(title: str, loads: dict[Node, list[Load]], run: Run) -> Chart:
    steps = list(zip(*loads.values(), strict=True))
    running = [sum(load.running for load in step) for step in steps]
    wanting = [sum(map(sum, step)) for step in steps]
    cpus = sum(len(frozenset[int]().union(*{r.allowed_cpus for r in n.ranks})) for n in loads)
    peak = max(1.0, *wanting)
    top = HEADROOM * (max(peak, cpus) if cpus <= FARTHEST_LIMIT * peak else peak)
    level = max(1, round(round_step(top, 5)))
    share = wording.percent(1 - sum(running) / sum(wanting))
    read = (t.times[-1] for n in loads for r in n.ranks for t in r.threads if t.times)
    read_s, axis = max(read) - run.started, Axis(0.0, run.wall_s)
    caption = f"Threads that wanted a CPU spent {share} of that time in a queue."
    if read_s < MOSTLY_READ * axis.end:
        caption += f" No thread was read after {wording.duration(read_s)}."
    return Chart(
        title=title,
        caption=caption,
        axis=axis,
        running=_outline([100 * threads / top for threads in running]),
        wanting=_outline([100 * threads / top for threads in wanting]),
        cpus=cpus,
        cpus_height=round(100 * cpus / top, 1) if 0 < cpus < top else None,
        levels=[(round(100 * n / top, 1), f"{n:,}") for n in range(0, int(top) + 1, level)],
    )


def charts(run: Run) -> list[Chart]:
    if run.wall_s <= 0:
        return []
    loads = {node: load_on(node, run.started, run.wall_s / STEPS, STEPS) for node in run.nodes}
    loads = {node: load for node, load in loads.items() if any(map(any, load))}
    if len(loads) < 2:
        return [_chart("", loads, run)] if loads else []
    found = [_chart(f"All {len(loads):,} nodes", loads, run)]
    worst = max(loads, key=lambda node: _queued(loads[node]))
    others = (sum(map(_queued, loads.values())) - _queued(loads[worst])) / (len(loads) - 1)
    if _queued(loads[worst]) > max(STANDS_OUT * others, LEAST_QUEUED * STEPS):
        found.insert(0, _chart(f"{worst.host}, which queued most", {worst: loads[worst]}, run))
    return found
