"""The report of `mpiwhy scale`: whether it scales, growth and forecasts, each finding once."""

from statistics import median
from typing import TextIO

from msgspec.structs import replace

from mpiwhy import wording
from mpiwhy.report.phrases.outcome import COLOURS
from mpiwhy.report.terminal import widgets
from mpiwhy.report.terminal.run import FULL_PROBLEMS, finding_body
from mpiwhy.report.terminal.scaling import answer, scaling_lines
from mpiwhy.report.terminal.widgets import Line, Piece, paragraph, title_line
from mpiwhy.results.metrics import RESOLUTION, Unit, details
from mpiwhy.results.schemas.scale import Growth, SweepResult

MOST_SIZES_SHOWN = 6
_YEAR_S = 365.25 * 86400
_NAMES = {"log": "logarithmic", "nlogn": "N log N"}  # the others are words already
_KEY = (
    "Growth is how a figure rises with the number of ranks, N. A forecast and its range assume "
    "that the job keeps that growth, and the same transport and algorithms."
)
_STYLES = {"quadratic": "bold red", "nlogn": "yellow", "linear": "yellow", "unclear": "dim"}


def quantity(value: float, unit: Unit) -> str:
    if unit == "s":
        if value >= _YEAR_S:
            return f"{value / _YEAR_S:.2g} years"
        return f"{value * 1000:.1f} ms" if value < 0.01 else wording.duration(value)
    if unit == "bytes":
        return wording.size(value)
    if unit == "us":
        return f"{value:,.1f} us"
    if value < 1e6:
        return f"{value:,.0f}"
    mantissa, exponent = f"{value:.1e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def growth_name(growth: Growth) -> str:
    return _NAMES.get(growth.law, growth.law)


def _grows(result: SweepResult, name: str) -> bool:
    growth = result.growth[name]
    most = max((point.value or 0 for point in growth.points if point.used), default=0)
    return growth.law not in ("constant", "unclear") and most > RESOLUTION[growth.unit]


def measured_growth(result: SweepResult) -> dict[str, Growth]:
    """Of the details, only those that are known to grow."""
    steady = {name for name in details() if name in result.growth and not _grows(result, name)}
    every = [(name, each) for name, each in result.growth.items() if name not in steady]
    return {name: each for name, each in every if any(p.value is not None for p in each.points)}


def _sizes(sizes: list[int]) -> str:
    return wording.series(map(str, sizes)) + (" rank" if sizes == [1] else " ranks")


def _measured(growth: Growth, ranks: int) -> Piece:
    known = [(p.value, p.used) for p in growth.points if p.ranks == ranks and p.value is not None]
    if used := [value for value, is_used in known if is_used]:
        return quantity(median(used), growth.unit) + " ", ""
    if known:
        return quantity(median(value for value, _ in known), growth.unit) + "*", "dim"
    return "- ", "dim"


def _forecast(growth: Growth, ranks: str) -> str:
    value, bounds = growth.forecast[ranks], growth.range[ranks]
    if value is None or bounds is None:
        return "-"
    text, low, high = (quantity(each, growth.unit) for each in (value, *bounds))
    return text if low == high else f"{text} ({low} to {high})"


def _table(measured: dict[str, Growth], sizes: list[int]) -> list[Line]:
    shown = sizes[:1] + sizes[1:][1 - MOST_SIZES_SHOWN :]
    targets = list(next(iter(measured.values())).forecast)
    heads = ["ranks", *(f"{n:,} " for n in shown), "growth"]
    heads += [f"forecast for {int(n):,}" for n in targets]
    rows = [[(head, "bold") for head in heads]]
    for name, growth in measured.items():
        style = _STYLES.get(growth.law, "")
        figures = [_measured(growth, n) for n in shown]
        forecasts = [(_forecast(growth, n), style) for n in targets]
        rows.append([(name, ""), *figures, (growth_name(growth), style), *forecasts])
    return widgets.columns(rows, flush_right=range(1, len(shown) + 1))


def _caveats(result: SweepResult, width: int) -> list[Line]:
    lines = []
    if crowded := [run for run in result.runs if run.crowded and not run.left_out]:
        causes = "; ".join(dict.fromkeys(run.crowded or "" for run in crowded))
        text = (
            f"Runs of {_sizes(sorted({run.ranks for run in crowded}))} oversubscribed the machine "
            f"({causes}), so their times are not used for the growth or the forecast. Their "
            "counts are. To measure times, run where each rank has an idle CPU of its own."
        )
        lines += paragraph(text, width, "* ", "yellow")
    by_reason: dict[str, list[str]] = {}
    for name, growth in result.growth.items():
        if growth.withheld and name not in details():
            by_reason.setdefault(growth.withheld, []).append(name)
    for reason, names in by_reason.items():
        lines += paragraph(f"{wording.series(names)}: {reason}.", width, "growth unclear: ", "dim")
    if any(any(growth.forecast.values()) for growth in result.growth.values()):
        lines += paragraph(_KEY, width, "")
    return lines


def _findings(result: SweepResult, width: int) -> list[Line]:
    lines: list[Line] = []
    for at, finding in enumerate(result.findings):
        lines += [[], title_line(finding, width)]
        lines += paragraph(f"Seen at {_sizes(result.finding_ranks[finding.rule])}.", width)
        if finding.severity == "problem" and at < FULL_PROBLEMS:
            # Seen beside the other sizes' jobs, every finding would be worded as a local one.
            jobs = [result.jobs[where.job] for where in finding.where]
            alone = replace(finding, where=[replace(w, job=i) for i, w in enumerate(finding.where)])
            lines += finding_body(alone, replace(result, jobs=jobs, findings=[alone]), width)
    return lines


def _verdict(result: SweepResult) -> Piece:
    """Problems have lines of their own below, but a table of growth alone looks like success."""
    if result.interrupted:
        return "interrupted; ", "bold yellow"
    words = {
        "failed": "a run failed; ",
        "unknown": "no verdict, because part of a run was not seen; ",
    }
    return words.get(result.verdict, ""), f"bold {COLOURS[result.verdict]}"


def _answer(result: SweepResult, width: int) -> list[Line]:
    doubt, style = _verdict(result)
    if not doubt and (result.scaling.answer != "yes" or result.scaling.is_assumed):
        style = "bold yellow"
    lines = paragraph(doubt + answer(result.scaling), width, "mpiwhy scale: ", "bold")
    return [[lead, (text, style)] for lead, (text, _) in lines]


def layout(result: SweepResult, width: int) -> list[Line]:
    usable = [run for run in result.runs if not run.left_out]
    sizes = sorted({run.ranks for run in usable})
    what = f"{wording.count(len(usable), 'run')} at {_sizes(sizes)}" if usable else "no usable run"
    what += f" in {wording.duration(result.wall_s)} (kept in {result.recording})"
    lines = [[("mpiwhy scale: ", "bold"), _verdict(result), (what, "")]]
    if any(size.time_s for size in result.scaling.sizes):
        lines = [
            *_answer(result, width),
            [(what, "dim")],
            [],
            *scaling_lines(result.scaling, width),
        ]
    if measured := measured_growth(result):
        lines += [[], *_table(measured, sizes), [], *_caveats(result, width)]
        lines += widgets.footnote(measured, width)
    return lines + widgets.gap_lines(result.not_observed, width) + _findings(result, width)


def show(result: SweepResult, stream: TextIO) -> None:
    widgets.write(lambda width: layout(result, width), stream)
