"""What tells a bad commit from a good one, chosen from the runs of the two ends."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mpiwhy import wording
from mpiwhy.experiments.compare import Runs, Series, figures_of, ratio_of, seconds_of
from mpiwhy.results.comparison import (
    Regression,
    compare_series,
    is_large,
    longer_run_s,
    match_jobs,
    regressions,
)
from mpiwhy.results.metrics import METRICS, WALL, Use, amount, counts, details, metrics_for
from mpiwhy.results.run_metrics import RunMetrics
from mpiwhy.results.schemas.bisect import CriterionKind
from mpiwhy.rules.base import Tag
from mpiwhy.rules.registry import RULES, has_tag, names_with

ENDING: CriterionKind = "ending"
TIME: CriterionKind = "time"
# A run weighs up to +1 for bad and -1 for good. Runs are repeated until their sum reaches either.
DOUBTFUL = 0.34
SLOW = 0.5  # at most, for a run that is slow
DOUBTFUL_COST = 0.25  # of BAD's
ODDS = math.log(200)  # on a verdict by time
LEAST_SPREAD = 0.05  # a few runs can agree by luck
LEAST_SLOWDOWN = 1.05
LEAST_GAP_S = 0.03
PLAIN_SLOWDOWN, PLAIN_GAP_S = 2.0, 0.5


@dataclass(frozen=True)
class Criterion:
    kind: CriterionKind
    name: str
    description: str
    weigh: Callable[[RunMetrics], float | None]  # None for a run that cannot tell


def followed_times() -> list[str]:
    return list(metrics_for(Use.REGRESSION, is_noisy=True))


def names() -> list[str]:
    """What `--by` takes."""
    return [TIME, ENDING, *counts(), *followed_times(), *details(), *RULES]


def was_seen_as_well(run: RunMetrics, good: Runs) -> bool:
    has_no_more_gaps = len(run.gaps) <= max(len(each.gaps) for each in good)
    return has_no_more_gaps and bool(run.jobs) >= bool(good[0].jobs)


def _is_comparable(run: RunMetrics, good: Runs) -> bool:
    """A run that broke off, or was not seen, may only have had no chance to be bad."""
    return run.ending == good[0].ending and was_seen_as_well(run, good)


def _is_problem(rule: str, run: RunMetrics) -> bool:
    return rule in run.findings and run.findings[rule].severity == "problem"


def _finding(rule: str, good: Runs, bad: Runs) -> Criterion:
    doubtful_s = DOUBTFUL_COST * min(run.findings[rule].cost_s or 0 for run in bad)

    def weigh(run: RunMetrics) -> float | None:
        cost_s = run.findings[rule].cost_s or 0 if rule in run.findings else 0
        if _is_problem(rule, run):
            return 1 if cost_s >= doubtful_s else DOUBTFUL
        if not _is_comparable(run, good):
            return None
        # A neighbour can take the blame for what the job would have suffered anyway.
        is_masked = any(_is_problem(each, run) for each in names_with(Tag.NEIGHBOUR))
        return -DOUBTFUL if cost_s > doubtful_s or is_masked else -1

    description = f"the problem {rule} ({bad[-1].findings[rule].summary})"
    return Criterion("finding", rule, description, weigh)


def _count(worse: Regression, bad: RunMetrics) -> Criterion:
    metric = METRICS[worse.metric]
    most = metric.as_number(worse.before) or 0
    alike = ((job.name, job.value(metric.name)) for job in bad.jobs)
    place = next((at for at, job in enumerate(alike) if job == (worse.jobs[0], worse.after)), 0)

    def weigh(run: RunMetrics) -> float | None:
        at = match_jobs(bad.jobs, run.jobs).get(place)
        value = None if at is None else metric.as_number(run.jobs[at].value(metric.name))
        return None if value is None else 1 if value > most else -1

    where = f" in `{wording.shorten(worse.jobs[0], 60)}`" if len(bad.jobs) > 1 else ""
    description = f"{metric.label}{where} ({worse.before} -> {worse.after})"
    return Criterion("count", metric.name, description, weigh)


def exact_criteria(good: Runs, bad: Runs, asked: str | None) -> Iterator[Criterion]:
    """Those that need no statistics, best first."""
    for rule in bad[-1].findings if good[-1].jobs else ():
        was_there = any(_is_problem(rule, run) for run in good)
        is_new = not was_there and all(_is_problem(rule, run) for run in bad)
        if is_new and (rule == asked or not has_tag(rule, Tag.NOISY)):
            criterion = _finding(rule, good, bad)
            if rule == asked or all(criterion.weigh(run) == -1 for run in good):
                yield criterion
    for each in regressions(compare_series(good, bad)):
        if each.kind == "worse" and each.metric in counts():
            yield _count(each, bad[-1])
    endings = {run.ending for run in bad}
    if len(endings) == 1 and bad[0].ending != good[0].ending and bad[0].stopped != "timeout":
        weights = {good[0].ending: -1.0, bad[0].ending: 1.0}
        description = f"how the command ends ({good[0].ending} -> {bad[0].ending})"
        yield Criterion(ENDING, ENDING, description, lambda run: weights.get(run.ending))


def _worse_if_more(runs: Runs, metric: str) -> list[float]:
    figures = figures_of(runs, metric)
    return [1 / each for each in figures] if Use.MIN in METRICS[metric].uses else figures


def _usual(runs: Runs, metric: str) -> float:
    """Without the floor that a ratio needs."""
    if metric in details():
        return statistics.median(run.details[metric] or 0.0 for run in runs)
    return math.exp(statistics.median(map(math.log, seconds_of(runs, metric))))


def _has_changed_much(metric: str, good: Runs, bad: Runs) -> bool:
    was, now = _usual(good, metric), _usual(bad, metric)
    return is_large(METRICS[metric], was, now, longer_run_s(good, bad))


def _time(metric: str, good: Runs, bad: Runs) -> tuple[float, Criterion]:
    """With how far apart the ends are, in units of their noise. Wald's sequential test."""
    logs = [[math.log(s) for s in _worse_if_more(runs, metric)] for runs in (good, bad)]
    low, high = map(statistics.median, logs)
    spread = max(LEAST_SPREAD, *map(statistics.stdev, logs))

    def weigh(run: RunMetrics) -> float | None:
        # Noise only ever adds time, so one quick run acquits, but one slow run does not convict.
        if run.stopped == "timeout" and metric not in details():
            return SLOW
        if not (_is_comparable(run, good) and (figures := _worse_if_more([run], metric))):
            return None
        odds = (high - low) * (math.log(figures[0]) - (low + high) / 2) / spread**2
        return max(-1.0, min(SLOW, odds / ODDS))

    cut = "over " if any(run.stopped for run in bad) else ""
    was, now = (amount(_usual(runs, metric), METRICS[metric].unit) for runs in (good, bad))
    description = f"{METRICS[metric].label} ({was} -> {cut}{now})"
    kind: CriterionKind = TIME if METRICS[metric].unit == "s" else "figure"
    return (high - low) / spread, Criterion(kind, metric, description, weigh)


def _clearest(metrics: list[str], good: Runs, bad: Runs) -> Criterion | None:
    timed = (_time(metric, good, bad) for metric in metrics)
    return max(timed, key=lambda each: each[0], default=(0, None))[1]


def plain_slowdown(good: Runs, bad: Runs, metrics: Sequence[str]) -> Criterion | None:
    """So large that more runs of the ends would only cost time."""
    plain = []
    for metric in metrics:
        old, new = _worse_if_more(good, metric), _worse_if_more(bad, metric)
        if not (old and new) or min(new) < PLAIN_SLOWDOWN * max(old):
            continue
        if METRICS[metric].unit == "s" and min(new) < max(old) + PLAIN_GAP_S:
            continue
        if metric not in details() or _has_changed_much(metric, good, bad):
            plain.append(metric)
    return _clearest(plain, good, bad)


def tested_slowdown(
    batches: list[Series], metrics: Sequence[str], risk: float
) -> tuple[Criterion | None, bool]:
    """And whether more runs could still prove one."""
    good, bad = ([run for batch in batches for run in batch[side]] for side in (0, 1))
    least_s = max(LEAST_GAP_S, (LEAST_SLOWDOWN - 1) * statistics.median(seconds_of(good, WALL)))
    material, proven = [], []
    for metric in metrics:
        if not (ratio := ratio_of(metric, batches, risk)):
            continue
        is_inverse = Use.MIN in METRICS[metric].uses
        worse, at_least = (1 / ratio.value, 1 / ratio.high) if is_inverse else ratio[:2]
        if metric in details():
            is_material = worse > 1 and _has_changed_much(metric, good, bad)
        else:
            is_material = statistics.median(seconds_of(good, metric)) * (worse - 1) >= least_s
        material += [metric] * is_material
        proven += [metric] * (is_material and at_least > LEAST_SLOWDOWN)
    return _clearest(proven, good, bad), bool(material)
