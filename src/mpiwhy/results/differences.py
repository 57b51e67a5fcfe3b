"""How much the two sides of a comparison differ in all. It must agree with each of its figures."""

from mpiwhy.analysis.thresholds import NOTABLE_YIELDS
from mpiwhy.results.comparison import plainly_differ, regressions
from mpiwhy.results.metrics import PEAK_MEMORY, RUN, WALL
from mpiwhy.results.schemas.compare import Comparison, Detail, FindingChange, Time


def yields_differ(comparison: Comparison) -> bool:
    was, now = comparison.before.yields_per_s, comparison.after.yields_per_s
    if was is None or now is None:
        return False
    return max(was, now) >= NOTABLE_YIELDS * max(min(was, now), NOTABLE_YIELDS)


def proven_details(comparison: Comparison) -> list[Detail]:
    return [detail for detail in comparison.details if detail.is_large and detail.significant]


def count_all(comparison: Comparison) -> int:
    before, after = comparison.before, comparison.after
    changed = {c.metric for c in comparison.changes if None not in (c.before, c.after)}
    changed |= {f.rule for f in comparison.findings if f.change not in (None, "stayed")}
    changed |= {time.metric for time in comparison.times if time.significant}
    # Parts of the time and efficiencies are several views of one change in the run phase.
    changed |= {d.metric if d.unit == "bytes" else RUN for d in proven_details(comparison)}
    if (before.ending, before.verdict) != (after.ending, after.verdict):
        changed.add("verdict")
    if before.unmatched_jobs or after.unmatched_jobs:
        changed.add("jobs")
    if yields_differ(comparison):
        changed.add("yielding")
    return len(changed)


def count_worse(comparison: Comparison) -> int:
    worse = {each.metric for each in regressions(comparison) if each.kind == "worse"}
    whole = comparison.times[0]
    if whole.significant and whole.interval and whole.interval[0] > 1:
        worse.add(WALL)
    memory = (each for each in proven_details(comparison) if each.metric == PEAK_MEMORY)
    worse |= {each.metric for each in memory if each.interval and each.interval[0] > 1}
    was, now = comparison.before.verdict, comparison.after.verdict
    if was != now and (now == "failed" or (was, now) == ("healthy", "problems")):
        worse.add("verdict")
    return len(worse)


def first_unproven(comparison: Comparison) -> Time | FindingChange | Detail | None:
    """A figure that plainly differs, though noise may be why."""
    for time in comparison.times:
        if not time.significant and plainly_differ(time.before_s, time.after_s):
            return time
    costs = (f for f in comparison.findings if plainly_differ(f.before.cost_s, f.after.cost_s))
    large = (each for each in comparison.details if each.is_large and not each.significant)
    return next(costs, None) or next(large, None)


def is_one_sided(comparison: Comparison) -> bool:
    """Some figure was observed on one side only."""
    return (
        any(None in (change.before, change.after) for change in comparison.changes)
        or any(finding.change is None for finding in comparison.findings)
        or any((time.before_s is None) != (time.after_s is None) for time in comparison.times)
    )
