"""Draws a sweep: its speed-up and parts, then each kind of metric with its curves and forecasts."""

import io
import os
import textwrap
import warnings
from collections.abc import Callable, Mapping

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import FuncFormatter, NullLocator

from mpiwhy import wording
from mpiwhy.errors import UserError
from mpiwhy.phases import Phase
from mpiwhy.report.files import write_file
from mpiwhy.report.phrases.time import PARTS
from mpiwhy.report.terminal.scale import growth_name, measured_growth, quantity
from mpiwhy.report.terminal.scaling import answer, judged_sizes, shown_parts
from mpiwhy.results.metrics import METRICS
from mpiwhy.results.schemas.scale import Estimate, Growth, Scaling, SweepResult

Predict = Callable[[float], Estimate]
# A logarithmic axis has no zero.
_LINEAR_BELOW = {"s": 0.01, "us": 1.0, "count": 1.0, "bytes": 2.0**20}
_MARKERS = "vos^D"
_STEPS = 60
_MOST_TICKS = 7
_WIDEST_LINEAR = 30  # times the linear part; a wider range of values gets a logarithmic axis


def _series(axes: Axes, at: int, name: str, growth: Growth, predict: Predict | None) -> None:
    if phase := METRICS[name].phase:  # it looks the same in every panel
        at = list(Phase).index(phase)
    colour, marker = f"C{at}", _MARKERS[at % len(_MARKERS)]
    label = f"{name.partition('.')[2] or METRICS[name].label}: {growth_name(growth)}"
    known = [(p.ranks, p.value, p.used) for p in growth.points if p.value is not None]
    if predict:
        first = min(ranks for ranks, _, used in known if used)
        last = max(ranks for ranks, _, used in known if used)
        targets = sorted(map(int, growth.forecast))
        for start, end, style in ((first, last, "-"), (last, max([last, *targets]), "--")):
            sizes = [start * (end / start) ** (step / _STEPS) for step in range(_STEPS + 1)]
            values, lows, highs = zip(*map(predict, sizes), strict=True)
            axes.plot(sizes, values, style, color=colour, linewidth=1.2)
            axes.fill_between(sizes, lows, highs, color=colour, alpha=0.12, linewidth=0)
        axes.plot(targets, [predict(ranks).value for ranks in targets], "x", color=colour)
        if targets:
            label += f", {quantity(predict(targets[-1]).value, growth.unit)} at {targets[-1]:,}"
    for ranks, value, used in known:
        axes.plot(ranks, value, marker, color=colour, markerfacecolor=colour if used else "none")
    axes.plot([], [], marker, color=colour, label=label)


def _panel(axes: Axes, metrics: dict[str, Growth], curves: Mapping[str, Predict]) -> None:
    ticks: set[int] = set()
    for at, (name, growth) in enumerate(metrics.items()):
        _series(axes, at, name, growth, curves.get(name))
        ticks |= {point.ranks for point in growth.points}
        ticks |= {int(ranks) for ranks in growth.forecast if name in curves}
    unit = next(iter(metrics.values())).unit
    linear_below = _LINEAR_BELOW[unit]
    top = max(axes.dataLim.ymax, linear_below)
    if top > _WIDEST_LINEAR * linear_below:
        axes.set_yscale("symlog", linthresh=linear_below)
        axes.set_ylim(-0.3 * linear_below, 3 * top)
    else:
        axes.set_ylim(-0.04 * top, 1.4 * top)
    if unit == "bytes":
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: wording.size(value)))
    _ranks_axis(axes, ticks)


def _ranks_axis(axes: Axes, ticks: set[int]) -> None:
    axes.set_xscale("log", base=2)
    labelled = [max(ticks)]
    for tick in sorted(ticks, reverse=True):
        if labelled[-1] / tick > (max(ticks) / min(ticks)) ** (0.5 / _MOST_TICKS):
            labelled.append(tick)
    axes.set_xticks(labelled, [f"{tick:,}" for tick in labelled])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("ranks")
    axes.grid(alpha=0.25)
    axes.legend(fontsize="small", loc="upper left", bbox_to_anchor=(0, -0.16), frameon=False)


def _speedup(axes: Axes, scaling: Scaling) -> None:
    sizes = judged_sizes(scaling)
    ranks = [size.ranks for size in sizes]
    axes.plot(ranks, [n / ranks[0] for n in ranks], ":", color="0.4", label="ideal")
    axes.plot(ranks, [size.speedup or 0 for size in sizes], "o-", label="measured, with efficiency")
    for size in sizes:
        place, text = (size.ranks, size.speedup or 0), f"{size.efficiency:.0%}"
        axes.annotate(text, place, (4, -13), textcoords="offset points", size="small")
    if scaling.pays_up_to and scaling.answer != "yes":
        axes.axvspan(scaling.pays_up_to, ranks[-1], color="C1", alpha=0.1, label="does not pay")
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.margins(0.1)
    axes.set(
        title=f"Speed-up ({scaling.kind} scaling)", ylabel=f"over {wording.count(ranks[0], 'rank')}"
    )
    _ranks_axis(axes, set(ranks))
    axes.legend(fontsize="small", loc="upper left", frameon=False)


def _parts(axes: Axes, scaling: Scaling) -> None:
    """In strong scaling, summed over the ranks: so in both kinds, level bars are perfect."""
    is_summed = scaling.kind == "strong"
    sizes = [size for size in judged_sizes(scaling) if size.time_s]
    labels, below = [f"{size.ranks:,}" for size in sizes], [0.0] * len(sizes)
    for part in shown_parts(scaling):
        heights = [(s.time_s or {})[part] * (s.ranks if is_summed else 1) for s in sizes]
        if any(heights):
            colour = f"C{list(PARTS).index(part)}"
            axes.bar(labels, heights, bottom=below, color=colour, label=PARTS[part])
            below = [low + height for low, height in zip(below, heights, strict=True)]
    axis = "seconds, summed over the ranks" if is_summed else "seconds of a rank"
    axes.set(title="The run phase (level bars are perfect)", xlabel="ranks", ylabel=axis)
    if any(below):
        axes.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _figure(result: SweepResult, curves: Mapping[str, Predict]) -> Figure:
    panels: dict[str, dict[str, Growth]] = {}
    for name, growth in measured_growth(result).items():
        panels.setdefault(name.partition(".")[0], {})[name] = growth
    has_answer = bool(judged_sizes(result.scaling))
    size = max(9.0, 4.4 * len(panels)), 10.0 if has_answer else 5.6
    figure = Figure(figsize=size, layout="constrained")
    lower: Figure | SubFigure = figure
    if has_answer:
        grid = figure.add_gridspec(2, 1, height_ratios=(4.4, 5.6))
        upper, lower = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
        upper.suptitle(
            textwrap.fill(wording.sentence(answer(result.scaling)), int(10 * size[0])),
            weight="bold",
        )
        _speedup(upper.add_subplot(1, 2, 1), result.scaling)
        _parts(upper.add_subplot(1, 2, 2), result.scaling)
    line = wording.shorten(wording.printable(wording.shell_line(result.command)), 100)
    figure.suptitle(line, parse_math=False, family="monospace", size="medium")
    for at, (group, metrics) in enumerate(panels.items(), 1):
        axes = lower.add_subplot(1, len(panels), at)
        first = METRICS[next(iter(metrics))]
        title, axis = first.chart or (group, first.unit)
        axes.set(title=title, ylabel=axis)
        _panel(axes, metrics, curves)
    key = (
        "Dashed lines are forecasts, and the shading is their range. Hollow points were not used, "
        "as the machine was oversubscribed."
    )
    figure.supxlabel(key if panels else "No run gave a figure.", size="small", color="0.35")
    return figure


def write_plot(result: SweepResult, curves: Mapping[str, Predict], path: str) -> None:
    # A matplotlibrc may ask for TeX, which would read the command as its source.
    settings = matplotlib.rc_context({"text.usetex": False, "svg.fonttype": "none"})
    picture, kind = io.BytesIO(), os.path.splitext(path)[1][1:].lower()
    try:
        with settings, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            _figure(result, curves).savefig(picture, dpi=130, format=kind)
        write_file(picture.getvalue(), path)
    except OSError as error:
        step = "Check the room and the permissions there. The report above is complete."
        raise UserError(f"Could not write {path}: {error.strerror}.", step) from error
