"""A comparison for people: findings, counts, settings, and then times."""

from collections import Counter
from typing import TextIO

from mpiwhy import wording
from mpiwhy.report.comparison_headline import headline, time_name, yields_differ
from mpiwhy.report.terminal.widgets import WIDTH, Line, paragraph, printable_lines, write
from mpiwhy.results.comparison import (
    Change,
    Comparison,
    FindingChange,
    Presence,
    Side,
    Time,
    plainly_differ,
)
from mpiwhy.results.metrics import SETTINGS, Value
from mpiwhy.results.regressions import COUNTS, first_and_others, regressions
from mpiwhy.results.verdict import COLOURS

Names = tuple[str, str]
MOST_OF_A_METRIC = 3
MOST_SETTINGS = 12
MOST_GAPS = 2
LONGEST_VALUE = 60


def _good_style(comparison: Comparison) -> str:
    """A run that broke off is faster too, and loses its findings."""
    return "green" if comparison.after.verdict == "healthy" else ""


def _side(name: str, side: Side) -> Line:
    facts = [wording.count(side.runs, "run"), side.ending or "no end seen"]
    facts += [f"{side.jobs:,} launches"] * (side.jobs > 1)
    facts.append(f"verdict: {side.verdict}")
    style = "dim" if side.verdict == "healthy" else COLOURS[side.verdict]
    line = wording.shorten(wording.shell_line(side.command), 200)
    return [(f"{name}: ", "bold"), (line, ""), (f"  ({', '.join(facts)})", style)]


def _presence(presence: Presence, side: Side) -> str:
    runs = f" in {presence.runs} of {side.runs} runs" * (presence.runs < side.runs)
    is_costly = presence.cost_s and presence.cost_s >= 0.01
    cost = f", about {wording.duration(presence.cost_s or 0)}" if is_costly else ""
    return f"{presence.state or 'not observed'}{runs}{cost}"


def _finding(finding: FindingChange, comparison: Comparison, width: int) -> list[Line]:
    was, now = finding.before, finding.after
    summary = (was.summary if finding.change == "better" else now.summary) or was.summary
    states = f"{_presence(was, comparison.before)} -> {_presence(now, comparison.after)}"
    good = _good_style(comparison)
    styles = {"came": "bold red", "worse": "bold red", "went": good, "better": good}
    lead, style = f"  {finding.change or 'unknown':8}", styles.get(finding.change or "", "dim")
    return paragraph(f"{finding.rule}: {summary} ({states})", width, lead, style)


def _value(value: Value) -> str:
    return "not observed" if value is None else wording.shorten(str(value), LONGEST_VALUE) or "''"


def _rows(rows: list[tuple[str, str, str]]) -> list[Line]:
    """Each has a name, a text and its style."""
    pad = min(max((len(name) for name, _, _ in rows), default=0), 44)
    return [[(f"  {name:{pad}}  ", ""), (text, style)] for name, text, style in rows]


def _change(change: Change, comparison: Comparison, is_worse: bool) -> tuple[str, str, str]:
    text = f"{_value(change.before)} -> {_value(change.after)}"
    if isinstance(change.before, int) and isinstance(change.after, int):
        text += f"  ({change.after - change.before:+,})"
    text += "  (varies from run to run)" * (not change.is_steady)
    if len(change.jobs) < comparison.matched_jobs:
        text += f"  in {first_and_others(change.jobs)}"
    style = "bold red" if is_worse else "dim" * (None in (change.before, change.after))
    return change.metric.removeprefix(SETTINGS), text, style


def _yield_rates(comparison: Comparison) -> list[tuple[str, str, str]]:
    was, now = comparison.before.yields_per_s, comparison.after.yields_per_s
    if not yields_differ(comparison):
        return []
    return [("yields a second", f"{was:,.0f} -> {now:,.0f}  (of a rank)", "")]


def _more(hidden: int) -> list[Line]:
    return [[(f"  ... and {hidden:,} more; see --json", "dim")]] if hidden > 0 else []


def _counts(comparison: Comparison) -> list[Line]:
    worse = [(r.metric, r.jobs) for r in regressions(comparison) if r.kind == "worse"]
    changes = [change for change in comparison.changes if not change.metric.startswith(SETTINGS)]
    rows, shown = [], Counter[str]()
    for change in changes:
        shown[change.metric] += 1
        if shown[change.metric] <= MOST_OF_A_METRIC:
            rows.append(_change(change, comparison, (change.metric, change.jobs) in worse))
    before, after = comparison.before.verdict, comparison.after.verdict
    verdicts = (
        [("verdict", f"{before} -> {after}", f"bold {COLOURS[after]}")] if before != after else []
    )
    return _rows(verdicts + rows + _yield_rates(comparison)) + _more(len(changes) - len(rows))


def _settings(comparison: Comparison) -> list[Line]:
    changes = [change for change in comparison.changes if change.metric.startswith(SETTINGS)]
    rows = [_change(change, comparison, False) for change in changes[:MOST_SETTINGS]]
    return _rows(rows) + _more(len(changes) - len(rows))


def _time(time: Time, good: str) -> tuple[str, str, str]:
    was, now = ("?" if s is None else f"{s:.2f}" for s in (time.before_s, time.after_s))
    text, style = f"{was:>7} -> {now:>7}", ""
    if time.interval:
        low, high = time.interval
        verdict = ("slower" if low > 1 else "faster") if time.significant else "within the noise"
        text += f"   {verdict} ({low:.2f} to {high:.2f} times as long)"
        style = {"slower": "red", "faster": good}.get(verdict, "dim")
    elif plainly_differ(time.before_s, time.after_s):
        text, style = f"{text}   differs, but is not judged", "yellow"
    return time_name(time), text, style


def _times(comparison: Comparison) -> list[Line]:
    times = [time for time in comparison.times if (time.before_s, time.after_s) != (None, None)]
    sides = comparison.before, comparison.after
    title = "seconds" + ", medians" * any(side.runs > 1 for side in sides)
    title += ", phases summed over the launches" * any(side.jobs > 1 for side in sides)
    return [
        [(f"{title}:", "bold")],
        *_rows([_time(time, _good_style(comparison)) for time in times]),
    ]


def _families(metrics: list[str]) -> str:
    """`fences` for all three of its phases."""
    names = []
    for metric in metrics:
        family = metric.partition(".")[0]
        is_whole = all(each in metrics for each in COUNTS if each.startswith(f"{family}."))
        names.append(family if is_whole else metric)
    return ", ".join(dict.fromkeys(names))


def _remarks(comparison: Comparison, names: Names, width: int) -> list[Line]:
    lines: list[Line] = []
    has_new_settings = any(change.metric.startswith(SETTINGS) for change in comparison.changes)
    same = [m for m in comparison.same if not (has_new_settings and m.startswith(SETTINGS))]
    for lead, metrics in ("same: ", same), ("observed in neither: ", comparison.unknown):
        lines += paragraph(_families(metrics), width, lead, "dim")
    for name, side in zip(names, (comparison.before, comparison.after), strict=True):
        if side.unmatched_jobs:
            lines += paragraph(
                first_and_others(side.unmatched_jobs), width, f"only in {name}: ", "yellow"
            )
        for gap in side.not_observed[:MOST_GAPS]:
            lines += paragraph(f"{gap}.", width, f"not observed in {name}: ", "yellow")
    return lines


def differences(comparison: Comparison, names: Names, width: int) -> list[Line]:
    findings = [line for f in comparison.findings for line in _finding(f, comparison, width)]
    lines: list[Line] = []
    for title, section in (
        ("findings:", findings),
        ("changed:", _counts(comparison)),
        ("settings:", _settings(comparison)),
    ):
        lines += [[(title, "bold")], *section] if section else []
    lines += _times(comparison) + _remarks(comparison, names, width)
    return printable_lines(lines)


def layout(comparison: Comparison, width: int = WIDTH) -> list[Line]:
    head = [headline(comparison), _side("A", comparison.before), _side("B", comparison.after), []]
    lines = head + differences(comparison, ("A", "B"), width)
    if not any(time.interval for time in comparison.times):
        said = "Times are not judged: that takes two command lines, and five whole runs of each."
        lines.append([(said, "dim")])
    return lines


def show(comparison: Comparison, stream: TextIO) -> None:
    write(lambda width, _: layout(comparison, width), stream)
