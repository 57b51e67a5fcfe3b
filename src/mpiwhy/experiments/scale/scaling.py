"""From the runs of a sweep to its result: a law for each metric, and each finding once."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from mpiwhy import wording
from mpiwhy.analysis.phases import PHASES
from mpiwhy.experiments.scale.fit import Fit, Unclear, fit, too_few
from mpiwhy.experiments.scale.sweep import Sweep, Trial
from mpiwhy.linux.procfs import readable
from mpiwhy.recording.records import Gap
from mpiwhy.recording.secrets import Secrets
from mpiwhy.results.run import FORMAT, ByPhase, JobResult
from mpiwhy.results.schemas.scale import Growth, Point, SweepResult, SweepRun, Unit
from mpiwhy.results.verdict import gravest
from mpiwhy.rules.finding import Finding, Where


@dataclass(frozen=True)
class Metric:
    name: str
    unit: Unit

    def of(self, job: JobResult) -> float | None:
        group, _, phase = self.name.partition(".")
        if group == "phases_s":
            return job.phases_s.get(phase)
        found = getattr(job, group)
        value: float | None = getattr(found, phase) if phase and found else found
        return value


METRICS = [
    *(Metric(f"phases_s.{phase}", "s") for phase in PHASES),
    *(
        Metric(f"{group}.{phase}", "count")
        for group in ("fences", "connections")
        for phase in ByPhase.__struct_fields__
    ),
    Metric("hand_off_us", "us"),
]


def _points(metric: Metric, trials: list[Trial]) -> list[Point]:
    points = []
    for trial in sorted(trials, key=lambda trial: trial.ranks):
        if job := trial.job:
            value = metric.of(job)
            believed = metric.unit == "count" or not trial.crowded
            points.append(Point(trial.ranks, value, believed and value is not None))
    return points


def _law(points: list[Point], unit: Unit) -> Fit | Unclear:
    known = [point for point in points if point.value is not None]
    if not known:
        return Unclear("not measured")
    samples = [(p.ranks, p.value) for p in points if p.used and p.value is not None]
    if len(samples) < len(known) and too_few([ranks for ranks, _ in samples], unit):
        return Unclear("the machine was oversubscribed")
    return fit(samples, unit)


def _rounded(value: float, unit: Unit) -> float:
    return round(value) if unit == "count" else float(f"{value:.4g}")


def _growth(found: Fit | Unclear, points: list[Point], unit: Unit, at: Sequence[int]) -> Growth:
    keys = list(map(str, at))
    if isinstance(found, Unclear):
        return Growth(
            "unclear", dict.fromkeys(keys), dict.fromkeys(keys), unit, points, found.reason
        )
    growth = Growth(found.law, {}, {}, unit, points, None)
    for ranks in at:
        value, low, high = (_rounded(each, unit) for each in found.predict(ranks))
        growth.forecast[str(ranks)], growth.range[str(ranks)] = value, (low, high)
    return growth


def _gaps(sweep: Sweep) -> list[Gap]:
    gaps = []
    for trial in sweep.trials:
        if flaw := trial.flaw:
            what = wording.count(trial.ranks, "rank")
            gaps.append(Gap(what, f"the run {flaw.cause}", readable(flaw.remedy)))
    if missing := sorted(set(sweep.sizes) - {trial.ranks for trial in sweep.trials}):
        cause = "the sweep was interrupted" if sweep.interrupted else "the sweep ended early"
        gaps.append(Gap(wording.series(map(str, missing)) + " ranks", cause, "Run it again."))
    results = [trial.outcome.result for trial in sweep.trials if trial.outcome.result]
    return gaps + list({gap.what: gap for r in results for gap in r.not_observed}.values())


def _once_each(found: list[tuple[int, Finding]]) -> list[Finding]:
    """Of each rule, the gravest finding of the largest run, in the order of that run's report."""
    chosen: dict[str, Finding] = {}
    for _, finding in sorted(found, key=lambda each: (each[1].severity != "problem", -each[0])):
        chosen.setdefault(finding.rule, finding)
    return list(chosen.values())


def _renumbered(finding: Finding, first: int) -> Finding:
    """For a list of jobs in which those of its run begin at `first`."""

    def moved(places: list[Where]) -> list[Where]:
        return [replace(each, job=first + each.job) for each in places]

    groups = [replace(group, where=moved(group.where)) for group in finding.groups]
    return replace(finding, where=moved(finding.where), groups=groups)


def summarise(sweep: Sweep, forecast: Sequence[int]) -> tuple[SweepResult, dict[str, Fit]]:
    growth, fits = {}, {}
    for metric in METRICS:
        points = _points(metric, sweep.trials)
        law = _law(points, metric.unit)
        growth[metric.name] = _growth(law, points, metric.unit, forecast)
        if isinstance(law, Fit):
            fits[metric.name] = law
    jobs: list[JobResult] = []
    found: list[tuple[int, Finding]] = []
    runs = []
    for trial in sweep.trials:
        result, first = trial.outcome.result, len(jobs)
        if result:
            jobs += [
                replace(job, overlaps=[first + other for other in job.overlaps])
                for job in result.jobs
            ]
            found += [(trial.ranks, _renumbered(each, first)) for each in result.findings]
        runs.append(
            SweepRun(
                trial.ranks,
                first if len(jobs) > first else None,
                result.recording if result else None,
                readable(str(trial.outcome.output)),
                trial.flaw.cause if trial.flaw else None,
                trial.crowded,
            )
        )
    ended = [trial.outcome.result for trial in sweep.trials]
    failed = [trial.outcome.result for trial in sweep.trials if trial.outcome.failure]
    exit_code, signal = None if sweep.interrupted or failed else 0, None
    if failed and failed[0]:
        exit_code, signal = failed[0].exit_code, failed[0].signal
    line = Secrets(os.environ).in_words([readable(word) for word in sweep.line])
    failures = [trial.outcome.failure for trial in sweep.trials if trial.outcome.failure]
    failure = "was interrupted" if sweep.interrupted else next(iter(failures), None)
    gaps = _gaps(sweep)
    verdicts = [result.verdict for result in ended if result]
    if gaps:
        verdicts.append("unknown")
    return SweepResult(
        format=FORMAT,
        command=line,
        command_started=line,
        recording=readable(str(sweep.directory)),
        exit_code=exit_code,
        signal=signal,
        wall_s=round(sum(result.wall_s for result in ended if result), 4),
        not_observed=gaps,
        verdict="failed" if failure else gravest(verdicts),
        failure=failure,
        jobs=jobs,
        findings=_once_each(found),
        growth=growth,
        runs=runs,
        finding_ranks={
            finding.rule: sorted({ranks for ranks, each in found if each.rule == finding.rule})
            for _, finding in found
        },
        interrupted=sweep.interrupted,
    ), fits
