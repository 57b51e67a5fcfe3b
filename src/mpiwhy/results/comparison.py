"""What changed between two runs, or two series of runs. As JSON, this is what `compare` writes."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from mpiwhy.results.matching import match_jobs
from mpiwhy.results.metrics import SETTINGS, TIMES, Traits, Value
from mpiwhy.results.run import FORMAT
from mpiwhy.results.verdict import Verdict, gravest

State = Literal["problem", "note", "absent"]
PLAIN_RATIO, PLAIN_GAP_S = 1.1, 0.05


class Side(Struct):
    command: list[str]
    recordings: list[str]
    runs: int
    ending: str | None  # of the last run
    jobs: int
    not_observed: list[str]
    unmatched_jobs: list[str]  # those that the other side lacks
    yields_per_s: float | None = None  # of a rank, between Init and Finalize
    verdict: Verdict = "unknown"  # the gravest of its runs


class Change(Struct):
    """A null on either side was not observed, so it is not known to have changed."""

    metric: str
    before: Value
    after: Value
    jobs: list[str]  # by test name or launch line
    is_steady: bool = True  # all the runs of each side agreed
    is_harmless: bool = False  # though it may look like a regression


class Presence(Struct):
    state: State | None  # in most of the runs
    runs: int  # that had this state
    cost_s: float | None
    summary: str | None


class FindingChange(Struct):
    rule: str
    change: Literal["came", "went", "worse", "better", "stayed"] | None
    before: Presence
    after: Presence


class Time(Struct):
    metric: str
    before_s: float | None  # medians
    after_s: float | None
    # Only interleaved runs, and enough of them, fill these in.
    interval: tuple[float, float] | None = None  # of after / before
    significant: bool | None = None


def plainly_differ(before_s: float | None, after_s: float | None) -> bool:
    """As a reader sees the two figures, whether or not noise could explain it."""
    if before_s is None or after_s is None:
        return False
    low, high = sorted((before_s, after_s))
    return high >= max(PLAIN_RATIO * low, low + PLAIN_GAP_S)


class Comparison(Struct):
    format: int
    before: Side
    after: Side
    matched_jobs: int
    changes: list[Change]
    same: list[str]  # the metrics that were observed, and are equal, in every job
    unknown: list[str]  # those that neither side observed in any
    findings: list[FindingChange]
    times: list[Time]
    interrupted: bool = False


Readings = dict[str, tuple[Value, bool]]  # by metric: the commonest value, and whether the only one


def _readings(runs: Sequence[Traits]) -> list[Readings]:
    """For each job of the last run, which is the one that failed if any did."""
    repeats = [[job] for job in runs[-1].jobs]
    for run in runs[:-1]:
        for at, other in match_jobs(runs[-1].jobs, run.jobs).items():
            repeats[at].append(run.jobs[other])
    readings: list[Readings] = []
    for jobs in repeats:
        metrics = dict.fromkeys(metric for job in jobs for metric in job.values)
        seen = {m: Counter(v for job in jobs if (v := job.value(m)) is not None) for m in metrics}
        readings.append(
            {m: (max(n, key=n.__getitem__, default=None), len(n) <= 1) for m, n in seen.items()}
        )
    return readings


def _is_harmless(metric: str, before: Readings, after: Readings) -> bool:
    if metric == "yielding":  # libraries stop by themselves on a machine that has room
        return (before["oversubscribed"][0], after["oversubscribed"][0]) == ("yes", "no")
    if not metric.startswith("connections."):
        return False
    # A race can decide in which phase two ranks first meet, so the sum must grow too.
    both = [(before[m][0], after[m][0]) for m in before if m.startswith("connections.")]
    return sum(b - a for a, b in both if isinstance(a, int) and isinstance(b, int)) <= 0


def _changes(
    before: Sequence[Traits], after: Sequence[Traits], pairs: dict[int, int]
) -> tuple[list[Change], list[str], list[str]]:
    folded: dict[tuple[str, Value, Value, bool, bool], list[str]] = {}
    observed: dict[str, bool] = {}
    old_readings, new_readings = _readings(before), _readings(after)
    for old_at, new_at in pairs.items():
        old_job, new_job = before[-1].jobs[old_at], after[-1].jobs[new_at]
        old, new = old_readings[old_at], new_readings[new_at]
        for metric in old | new:
            was, was_steady = old.get(metric, (old_job.value(metric), True))
            now, is_steady = new.get(metric, (new_job.value(metric), True))
            observed[metric] = observed.get(metric, False) or (was, now) != (None, None)
            if was != now:
                key = metric, was, now, was_steady and is_steady, _is_harmless(metric, old, new)
                folded.setdefault(key, []).append(new_job.name)
    place = {metric: at for at, metric in enumerate(observed)}
    changes = [Change(*key[:3], jobs, *key[3:]) for key, jobs in folded.items()]
    changes.sort(key=lambda c: (c.metric.startswith(SETTINGS), place[c.metric], -len(c.jobs)))
    changed = {change.metric for change in changes}
    same = [metric for metric, was_seen in observed.items() if was_seen and metric not in changed]
    return changes, same, [metric for metric, was_seen in observed.items() if not was_seen]


def state_of(rule: str, run: Traits) -> State | None:
    if finding := run.findings.get(rule):
        return finding.severity
    return "absent" if run.was_seen_whole else None


def _presence(rule: str, runs: Sequence[Traits]) -> Presence:
    state, times = Counter(state_of(rule, run) for run in reversed(runs)).most_common(1)[0]
    found = [f for run in runs if (f := run.findings.get(rule)) and f.severity == state]
    cost_s = _median([finding.cost_s for finding in found])
    return Presence(state, times, cost_s, found[-1].summary if found else None)


def _finding(rule: str, before: Sequence[Traits], after: Sequence[Traits]) -> FindingChange:
    finding = FindingChange(rule, None, _presence(rule, before), _presence(rule, after))
    match finding.before.state, finding.after.state:
        case (None, _) | (_, None):
            pass
        case was, now if was == now:
            finding.change = "stayed"
        case "absent", _:
            finding.change = "came"
        case _, "absent":
            finding.change = "went"
        case _, now:
            finding.change = "worse" if now == "problem" else "better"
    return finding


def _findings(before: Sequence[Traits], after: Sequence[Traits]) -> list[FindingChange]:
    rules = dict.fromkeys(rule for run in (*after, *before) for rule in run.findings)
    found = [_finding(rule, before, after) for rule in rules]
    return [each for each in found if each.before.summary or each.after.summary]


def _median(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(statistics.median(known), 4) if known else None


def _side(runs: Sequence[Traits], matched: set[int]) -> Side:
    last = runs[-1]
    recordings = [run.recording for run in runs if run.recording]
    unmatched = [job.name for at, job in enumerate(last.jobs) if at not in matched]
    gaps = list(dict.fromkeys(gap for run in runs for gap in run.gaps))
    return Side(
        command=last.command,
        recordings=recordings,
        runs=len(runs),
        ending=last.ending,
        jobs=len(last.jobs),
        not_observed=gaps,
        unmatched_jobs=unmatched,
        yields_per_s=_median([run.yields_per_s for run in runs]),
        verdict=gravest(run.verdict for run in runs),
    )


def compare_series(before: Sequence[Traits], after: Sequence[Traits]) -> Comparison:
    """Each side is one or more runs of the same thing."""
    pairs = match_jobs(before[-1].jobs, after[-1].jobs)
    times = [
        Time(m, _median([r.times[m] for r in before]), _median([r.times[m] for r in after]))
        for m in TIMES
    ]
    return Comparison(
        FORMAT,
        _side(before, set(pairs)),
        _side(after, set(pairs.values())),
        len(pairs),
        *_changes(before, after, pairs),
        _findings(before, after),
        times,
    )
