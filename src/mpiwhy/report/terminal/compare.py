"""The report of `mpiwhy compare`: findings, counts, settings, times, and then their parts."""

from collections import Counter
from typing import TextIO

from mpiwhy import wording
from mpiwhy.report.phrases.findings import cost
from mpiwhy.report.phrases.outcome import COLOURS
from mpiwhy.report.terminal import widgets
from mpiwhy.report.terminal.widgets import WIDTH, Line, heading, left_out, paragraph
from mpiwhy.results import differences
from mpiwhy.results.comparison import first_and_others, plainly_differ, regressions
from mpiwhy.results.metrics import (
    METRICS,
    PARALLEL_EFFICIENCY,
    PEAK_MEMORY,
    RESOLUTION,
    WALL,
    Value,
    amount,
    counts,
)
from mpiwhy.results.run_metrics import SETTINGS
from mpiwhy.results.schemas.compare import (
    Change,
    Comparison,
    Detail,
    FindingChange,
    Presence,
    Side,
    Time,
)
from mpiwhy.results.verdict import Verdict

Names = tuple[str, str]
MOST_OF_A_METRIC = 3
MOST_SETTINGS = 12
MOST_GAPS = 2
LONGEST_VALUE = 60
LONGEST_NAME = 44
LONGEST_COMMAND = 200
_CHANGES = {"came": "new", "went": "gone", "stayed": "same"}
_OF_BOTH: dict[Verdict, str] = {
    "failed": "both failed",
    "problems": "both have problems",
    "unknown": "neither has a verdict",
}


def _time_name(time: Time) -> str:
    return "total" if time.metric == WALL else time.metric.rpartition(".")[2]


def _went(detail: Detail) -> str:
    was, now = (amount(each or 0, detail.unit) for each in (detail.before, detail.after))
    return f"{METRICS[detail.metric].label} went from {was} to {now}"


def _unproven(figure: Time | FindingChange | Detail) -> str:
    if isinstance(figure, Detail):
        return f"{_went(figure)}, which these runs do not prove"
    if isinstance(figure, Time):
        name, was, now = f"the {_time_name(figure)} time", figure.before_s, figure.after_s
    else:
        name, was, now = f"the cost of {figure.rule}", figure.before.cost_s, figure.after.cost_s
    return f"{name} went from {was:.2f} s to {now:.2f} s, which these runs do not prove"


def _headline(comparison: Comparison) -> Line:
    before, after = comparison.before, comparison.after
    total, worse = differences.count_all(comparison), differences.count_worse(comparison)
    unproven = differences.first_unproven(comparison)
    is_one_sided = differences.is_one_sided(comparison)
    parts = []
    if not (before.jobs and after.jobs):
        parts.append("no comparison, as no rank was observed on one side or both")
    elif total:
        said = wording.count(total, "difference")
        parts.append(f"{said}, {worse} for the worse" if worse else said)
    elif is_one_sided:
        parts.append("some figures were observed on one side only")
    elif not unproven:
        parts.append("no difference found in what was observed")
    if before.verdict != after.verdict:
        parts.append(f"the verdict went from {before.verdict} to {after.verdict}")
    elif after.verdict in _OF_BOTH:
        parts.append(_OF_BOTH[after.verdict])
    is_proven = any(time.significant for time in comparison.times)
    if unproven and not (is_proven or differences.proven_details(comparison)):
        parts.append(_unproven(unproven))
    colour = "red" if worse else COLOURS[after.verdict]
    if colour == "green" and total:
        colour = ""
    elif colour == "green" and (unproven or is_one_sided or not before.jobs):
        colour = "yellow"
    return heading("; ".join(parts), colour, " (interrupted)" if comparison.interrupted else "")


def _good_style(comparison: Comparison) -> str:
    """A run that broke off is faster too, and loses its findings."""
    return "green" if comparison.after.verdict == "healthy" else ""


def _side(name: str, side: Side) -> Line:
    facts = wording.joined(
        ", ",
        wording.count(side.runs, "run"),
        side.ending or "its end was not seen",
        side.jobs > 1 and f"{side.jobs:,} launches",
        f"verdict: {side.verdict}",
    )
    style = "dim" if side.verdict == "healthy" else COLOURS[side.verdict]
    line = wording.shorten(wording.shell_line(side.command), LONGEST_COMMAND)
    return [(f"{name}: ", "bold"), (line, ""), (f"  ({facts})", style)]


def _presence(presence: Presence, side: Side) -> str:
    state: str = presence.state or "not observed"
    if presence.runs < side.runs:
        state += f" in {presence.runs} of {side.runs} runs"
    return wording.joined(", ", state, cost(presence.cost_s))


def _finding(finding: FindingChange, comparison: Comparison, width: int) -> list[Line]:
    was, now = finding.before, finding.after
    summary = (was.summary if finding.change == "better" else now.summary) or was.summary
    states = f"{_presence(was, comparison.before)} -> {_presence(now, comparison.after)}"
    good = _good_style(comparison)
    styles = {"came": "bold red", "worse": "bold red", "went": good, "better": good}
    change = finding.change or "unknown"
    lead, style = f"  {_CHANGES.get(change, change):8}", styles.get(change, "dim")
    return paragraph(f"{finding.rule}: {summary} ({states})", width, lead, style)


def _value(value: Value) -> str:
    return "not observed" if value is None else wording.shorten(str(value), LONGEST_VALUE) or "''"


def _rows(rows: list[tuple[str, str, str]]) -> list[Line]:
    """Each has a name, a text and its style."""
    pad = min(max((len(name) for name, _, _ in rows), default=0), LONGEST_NAME)
    return [[(f"  {name:{pad}}  ", ""), (text, style)] for name, text, style in rows]


def _change(change: Change, comparison: Comparison, is_worse: bool) -> tuple[str, str, str]:
    text = f"{_value(change.before)} -> {_value(change.after)}"
    if isinstance(change.before, int) and isinstance(change.after, int):
        text += f"  ({change.after - change.before:+,})"
    if not change.is_steady:
        text += "  (varies from run to run)"
    if len(change.jobs) < comparison.matched_jobs:
        text += f"  in {first_and_others(change.jobs)}"
    style = "bold red" if is_worse else "dim" if None in (change.before, change.after) else ""
    return change.metric.removeprefix(SETTINGS), text, style


def _counts(comparison: Comparison) -> list[Line]:
    worse = [(r.metric, r.jobs) for r in regressions(comparison) if r.kind == "worse"]
    changes = [change for change in comparison.changes if not change.metric.startswith(SETTINGS)]
    rows, shown = [], Counter[str]()
    for change in changes:
        shown[change.metric] += 1
        if shown[change.metric] <= MOST_OF_A_METRIC:
            rows.append(_change(change, comparison, (change.metric, change.jobs) in worse))
    hidden, before, after = len(changes) - len(rows), comparison.before, comparison.after
    if before.verdict != after.verdict:
        style = f"bold {COLOURS[after.verdict]}"
        rows.insert(0, ("verdict", f"{before.verdict} -> {after.verdict}", style))
    if differences.yields_differ(comparison):
        rates = f"{before.yields_per_s:,.0f} -> {after.yields_per_s:,.0f}"
        rows.append(("yields a second", f"{rates}  (how often a waiting rank gave up its CPU)", ""))
    return _rows(rows) + left_out(hidden)


def _settings(comparison: Comparison) -> list[Line]:
    changes = [change for change in comparison.changes if change.metric.startswith(SETTINGS)]
    rows = [_change(change, comparison, False) for change in changes[:MOST_SETTINGS]]
    return _rows(rows) + left_out(len(changes) - len(rows))


def _time(time: Time, good: str) -> tuple[str, str, str]:
    was, now = ("?" if s is None else f"{s:.2f}" for s in (time.before_s, time.after_s))
    text, style = f"{was:>7} -> {now:>7}", ""
    if time.interval:
        low, high = time.interval
        verdict = ("slower" if low > 1 else "faster") if time.significant else "within the noise"
        text += f"   {verdict} ({low:.2f} to {high:.2f} times as long)"
        style = {"slower": "red", "faster": good}.get(verdict, "dim")
    elif plainly_differ(time.before_s, time.after_s):
        text, style = f"{text}   differs, but that is not proven", "yellow"
    return _time_name(time), text, style


def _times(comparison: Comparison) -> list[Line]:
    times = [time for time in comparison.times if (time.before_s, time.after_s) != (None, None)]
    sides = comparison.before, comparison.after
    title = wording.joined(
        ", ",
        "seconds",
        any(side.runs > 1 for side in sides) and "medians",
        any(side.jobs > 1 for side in sides) and "phases summed over the launches",
    )
    return [[(f"{title}:", "bold")], *_rows([_time(t, _good_style(comparison)) for t in times])]


def _detail(detail: Detail) -> tuple[str, str, str]:
    was, now = (
        f"{each or 0:.2f} s" if detail.unit == "s" else amount(each or 0, detail.unit)
        for each in (detail.before, detail.after)
    )
    text, style = f"{was:>7} -> {now:>7}", "dim"
    if detail.is_large and detail.interval:
        low, high = detail.interval
        verdict = ("more" if low > 1 else "less") if detail.significant else "within the noise"
        # The ratio to next to nothing would tell only of the floor that it needs.
        has_ratio = min(detail.before or 0, detail.after or 0) > RESOLUTION[detail.unit]
        text += f"   {verdict}" + f" ({low:.2f} to {high:.2f} times as much)" * has_ratio
        style = "" if detail.significant else "dim"
    elif detail.is_large:
        text, style = f"{text}   differs, but that is not proven", "yellow"
    return detail.metric, text, style


def _chief_change(details: list[Detail]) -> str:
    large = [each for each in details if each.unit == "s" and each.is_large]
    if not large:
        return "No part of the run phase changed by much."
    chief = max(large, key=lambda d: (bool(d.significant), abs((d.after or 0) - (d.before or 0))))
    doubt = "" if chief.significant else ", which these runs do not prove"
    return f"What changed most: {_went(chief)}{doubt}."


def _details(comparison: Comparison, names: Names, width: int) -> list[Line]:
    """Those that changed by much, and two that are always of interest."""
    both = [each for each in comparison.details if None not in (each.before, each.after)]
    shown = [d for d in both if d.is_large or d.metric in (PARALLEL_EFFICIENCY, PEAK_MEMORY)]
    shown = [d for d in shown if d.unit != "share" or d.metric == PARALLEL_EFFICIENCY]
    lines = [[("in the run phase:", "bold")], *_rows([*map(_detail, shown)])] if shown else []
    if any(each.metric == PARALLEL_EFFICIENCY for each in both):
        return lines + paragraph(_chief_change(both), width)
    if whole := next((d for d in comparison.details if d.metric == PARALLEL_EFFICIENCY), None):
        for name, own, other in zip(
            names, (whole.before, whole.after), (whole.after, whole.before), strict=True
        ):
            if own is None and other is not None:
                lead = f"not observed in {name}: "
                lines += paragraph("where the run phase went.", width, lead, "dim")
    return lines


def _families(metrics: list[str]) -> str:
    """`fences` for all three of its phases."""
    names = []
    for metric in metrics:
        family = metric.partition(".")[0]
        is_whole = all(each in metrics for each in counts() if each.startswith(f"{family}."))
        names.append(family if is_whole else metric)
    return ", ".join(dict.fromkeys(names))


def _remarks(comparison: Comparison, names: Names, width: int) -> list[Line]:
    lines: list[Line] = []
    has_new_settings = any(change.metric.startswith(SETTINGS) for change in comparison.changes)
    same = [m for m in comparison.same if not (has_new_settings and m.startswith(SETTINGS))]
    for lead, metrics in ("same: ", same), ("not observed in either: ", comparison.unknown):
        lines += paragraph(_families(metrics), width, lead, "dim")
    for name, side in zip(names, (comparison.before, comparison.after), strict=True):
        if side.unmatched_jobs:
            jobs = first_and_others(side.unmatched_jobs)
            lines += paragraph(jobs, width, f"only in {name}: ", "yellow")
        for gap in side.not_observed[:MOST_GAPS]:
            lines += paragraph(f"{gap}.", width, f"not observed in {name}: ", "yellow")
    return lines


def difference_lines(comparison: Comparison, names: Names, width: int) -> list[Line]:
    findings = [line for f in comparison.findings for line in _finding(f, comparison, width)]
    lines: list[Line] = []
    for title, section in (
        ("findings:", findings),
        ("changed:", _counts(comparison)),
        ("settings:", _settings(comparison)),
    ):
        lines += [[(title, "bold")], *section] if section else []
    lines += _times(comparison) + _details(comparison, names, width)
    lines += _remarks(comparison, names, width)
    return lines + widgets.footnote((change.metric for change in comparison.changes), width)


def layout(comparison: Comparison, width: int = WIDTH) -> list[Line]:
    head = [_headline(comparison), _side("A", comparison.before), _side("B", comparison.after), []]
    lines = head + difference_lines(comparison, ("A", "B"), width)
    if not any(time.interval for time in comparison.times):
        said = "Only two command lines, each run five times or more, can prove a change in time."
        lines.append([(said, "dim")])
    return lines


def show(comparison: Comparison, stream: TextIO) -> None:
    widgets.write(lambda width: layout(comparison, width), stream)
