"""The first line of a comparison, which must agree with every figure below it."""

from mpiwhy import wording
from mpiwhy.report.terminal.widgets import Line
from mpiwhy.results.comparison import Comparison, Time, plainly_differ
from mpiwhy.results.metrics import WALL
from mpiwhy.results.regressions import regressions
from mpiwhy.results.verdict import COLOURS, Verdict

NOTABLE_YIELDS = 10  # as a ratio, and a second
_OF_BOTH: dict[Verdict, str] = {
    "failed": "both failed",
    "problems": "both have problems",
    "unknown": "neither has a verdict",
}


def time_name(time: Time) -> str:
    return "whole" if time.metric == WALL else time.metric.partition(".")[2]


def yields_differ(comparison: Comparison) -> bool:
    was, now = comparison.before.yields_per_s, comparison.after.yields_per_s
    if was is None or now is None:
        return False
    return max(was, now) >= NOTABLE_YIELDS * max(min(was, now), NOTABLE_YIELDS)


def _count_differences(comparison: Comparison) -> int:
    before, after = comparison.before, comparison.after
    changed = {c.metric for c in comparison.changes if None not in (c.before, c.after)}
    changed |= {f.rule for f in comparison.findings if f.change not in (None, "stayed")}
    changed |= {time.metric for time in comparison.times if time.significant}
    if (before.ending, before.verdict) != (after.ending, after.verdict):
        changed.add("verdict")
    if before.unmatched_jobs or after.unmatched_jobs:
        changed.add("jobs")
    if yields_differ(comparison):
        changed.add("yielding")
    return len(changed)


def _count_worse(comparison: Comparison) -> int:
    worse = {each.metric for each in regressions(comparison) if each.kind == "worse"}
    whole = comparison.times[0]
    if whole.significant and whole.interval and whole.interval[0] > 1:
        worse.add(WALL)
    verdicts = comparison.before.verdict, comparison.after.verdict
    if verdicts[0] != verdicts[1] and (
        verdicts[1] == "failed" or verdicts == ("healthy", "problems")
    ):
        worse.add("verdict")
    return len(worse)


def _unproven(comparison: Comparison) -> str | None:
    """The first figures that plainly differ, though noise could be the cause."""
    times = (time for time in comparison.times if not time.significant)
    pairs = [(f"the {time_name(t)} time", t.before_s, t.after_s) for t in times]
    pairs += [
        (f"the cost of {f.rule}", f.before.cost_s, f.after.cost_s) for f in comparison.findings
    ]
    for name, was, now in pairs:
        if plainly_differ(was, now):
            return f"{name} went from {was:.2f} s to {now:.2f} s, and noise is not ruled out"
    return None


def _is_one_sided(comparison: Comparison) -> bool:
    """Some figure is shown for one side, and was not observed on the other."""
    return (
        any(None in (change.before, change.after) for change in comparison.changes)
        or any(finding.change is None for finding in comparison.findings)
        or any((time.before_s is None) != (time.after_s is None) for time in comparison.times)
    )


def _summary(comparison: Comparison) -> tuple[str, str]:
    before, after = comparison.before, comparison.after
    count, worse = _count_differences(comparison), _count_worse(comparison)
    unproven, is_one_sided = _unproven(comparison), _is_one_sided(comparison)
    parts = []
    if not (before.jobs and after.jobs):
        parts.append("no comparison, as no rank was observed on one side or both")
    elif count:
        said = wording.count(count, "difference")
        parts.append(f"{said}, {worse} for the worse" if worse else said)
    elif is_one_sided:
        parts.append("some figures were observed on one side only")
    elif not unproven:
        parts.append("no difference shown in what was observed")
    if before.verdict != after.verdict:
        parts.append(f"the verdict went from {before.verdict} to {after.verdict}")
    elif after.verdict in _OF_BOTH:
        parts.append(_OF_BOTH[after.verdict])
    if unproven and not any(time.significant for time in comparison.times):
        parts.append(unproven)
    colour = COLOURS[after.verdict]
    if worse:
        colour = "red"
    elif colour == "green" and (count or unproven or is_one_sided or not before.jobs):
        colour = "" if count else "yellow"
    return "; ".join(parts), f"bold {colour}".strip()


def headline(comparison: Comparison) -> Line:
    remark = " (interrupted)" if comparison.interrupted else ""
    return [("mpiwhy: ", "bold"), _summary(comparison), (remark, "")]
