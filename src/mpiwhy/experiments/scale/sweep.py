"""Runs one launch line at several sizes, and fits each metric to the runs that can be believed."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from mpiwhy import wording
from mpiwhy.experiments.runner import Outcome, Runner
from mpiwhy.experiments.scale.fit import Fit, Unclear, fit, too_few
from mpiwhy.experiments.scale.speedup import scaling_of
from mpiwhy.linux.procfs import readable
from mpiwhy.recording.records import Gap
from mpiwhy.recording.secrets import Secrets
from mpiwhy.report.terminal.progress_bar import Progress
from mpiwhy.results.metrics import Metric, Unit, Use, metrics_for
from mpiwhy.results.run import JobResult, Result
from mpiwhy.results.schemas.scale import Growth, Point, ScalingKind, SweepResult, SweepRun
from mpiwhy.results.verdict import gravest
from mpiwhy.rules.base import Tag
from mpiwhy.rules.finding import Finding, Where
from mpiwhy.rules.registry import has_tag

PLACEHOLDER = "{n}"


@dataclass(frozen=True)
class Flaw:
    cause: str  # follows "the run"
    next_step: str
    at_every_size: bool = False


@dataclass(frozen=True)
class Trial:
    """One run of the sweep."""

    ranks: int
    outcome: Outcome

    @property
    def flaw(self) -> Flaw | None:
        """Why nothing of this run can be used."""
        result, see = self.outcome.result, f"See {self.outcome.output}"
        if self.outcome.failure or not result:
            return Flaw(self.outcome.failure or "", see)
        if not result.jobs:
            return Flaw("started no MPI job that could be observed", see, True)
        if len(result.jobs) > 1:
            step = "Choose one of them, and give only its launch line."
            return Flaw(f"made {len(result.jobs):,} launches", step, True)
        (job,) = result.jobs
        if any(has_tag(finding.rule, Tag.SPLIT) for finding in result.findings):
            step = "Use the launcher of the program's own MPI."
            return Flaw("started separate copies, each with only 1 rank", step, True)
        if job.ranks != self.ranks:
            step = f"Put {PLACEHOLDER} where the line gives the total number of ranks."
            return Flaw(f"had {wording.count(job.ranks, 'rank')} instead", step)
        if job.ranks_observed < job.ranks:
            return Flaw(f"was observed in only {job.ranks_observed:,} of its ranks", see)
        return None

    @property
    def crowded(self) -> str | None:
        """Why this run's times tell of the machine and not of the job."""
        if not (result := self.outcome.result):
            return None
        if any(job.oversubscribed for job in result.jobs):
            return "more ranks than CPUs"
        rules = {f.rule for f in result.findings if has_tag(f.rule, Tag.SHORT_OF_CPUS)}
        return wording.series(sorted(rules)) or None


@dataclass
class Sweep:
    line: list[str]
    sizes: list[int]
    directory: Path
    trials: list[Trial] = field(default_factory=list)
    interrupted: bool = False

    def run(self, runner: Runner, repeat: int, progress: Progress) -> None:
        """Round by round, so that a slow minute does not pass for the cost of one size."""
        plan = [(turn, ranks) for turn in range(1, repeat + 1) for ranks in self.sizes]
        try:
            while plan:
                turn, ranks = plan.pop(0)
                size = wording.count(ranks, "rank")
                progress.begin(f"{size}, round {turn}" if repeat > 1 else size)
                argv = [word.replace(PLACEHOLDER, str(ranks)) for word in self.line]
                self.trials.append(trial := Trial(ranks, runner.observe(argv, f"n{ranks}-{turn}")))
                if flaw := trial.flaw:
                    progress.say(f"The run of {size} {flaw.cause}.")
                    plan = [] if flaw.at_every_size else [step for step in plan if step[1] != ranks]
                    progress.total = len(self.trials) + len(plan)
        except KeyboardInterrupt:
            self.interrupted = True


def _points(metric: Metric, trials: list[Trial]) -> Iterator[Point]:
    for trial in sorted(trials, key=lambda trial: trial.ranks):
        if trial.outcome.result and not trial.flaw:
            value = metric.as_number(metric.read(trial.outcome.result.jobs[0]))
            is_distorted = metric.is_noisy and trial.crowded
            yield Point(trial.ranks, value, used=value is not None and not is_distorted)


def _fit(points: list[Point], unit: Unit) -> Fit | Unclear:
    if not (known := [point for point in points if point.value is not None]):
        return Unclear("not measured")
    samples = [(p.ranks, p.value) for p in points if p.used and p.value is not None]
    if len(samples) < len(known) and too_few([ranks for ranks, _ in samples], unit):
        return Unclear("too many of the runs oversubscribed the machine")
    return fit(samples, unit)


def _rounded(value: float, unit: Unit) -> float:
    return round(value) if unit in ("count", "bytes") else float(f"{value:.4g}")


def _growth(found: Fit | Unclear, points: list[Point], unit: Unit, at: Sequence[int]) -> Growth:
    unknown = dict.fromkeys(map(str, at))
    growth = Growth(forecast=unknown, range=unknown.copy(), unit=unit, points=points)
    if isinstance(found, Unclear):
        return replace(growth, withheld=found.reason)
    for ranks in at:
        value, low, high = (_rounded(each, unit) for each in found.predict(ranks))
        growth.forecast[str(ranks)], growth.range[str(ranks)] = value, (low, high)
    return replace(growth, law=found.law)


def _gaps(sweep: Sweep, results: list[Result]) -> list[Gap]:
    gaps = []
    for trial in sweep.trials:
        if flaw := trial.flaw:
            what = wording.count(trial.ranks, "rank")
            gaps.append(Gap(what, f"the run {flaw.cause}", readable(flaw.next_step)))
    if missing := sorted(set(sweep.sizes) - {trial.ranks for trial in sweep.trials}):
        cause = "an earlier run ended the series"
        if sweep.interrupted:
            cause = "mpiwhy scale was interrupted"
        gaps.append(Gap(wording.series(map(str, missing)) + " ranks", cause, "Run it again."))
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


def _run(trial: Trial, job: int | None) -> SweepRun:
    return SweepRun(
        ranks=trial.ranks,
        job=job,
        recording=trial.outcome.result.recording if trial.outcome.result else None,
        output=readable(str(trial.outcome.output)),
        left_out=trial.flaw.cause if trial.flaw else None,
        crowded=trial.crowded,
    )


def summarise(
    sweep: Sweep, forecast: Sequence[int], kind: ScalingKind | None = None
) -> tuple[SweepResult, dict[str, Fit]]:
    growth, fits = {}, {}
    for metric in metrics_for(Use.SCALE).values():
        points = list(_points(metric, sweep.trials))
        fitted = _fit(points, metric.unit)
        if metric.part and isinstance(fitted, Fit) and fitted.law == "log":
            # The wait for a serial part goes as 1 - 1/N, which passes for a logarithm.
            fitted = Unclear("it grows ever more slowly, and may level off")
        growth[metric.name] = _growth(fitted, points, metric.unit, forecast)
        if isinstance(fitted, Fit):
            fits[metric.name] = fitted
    runs, found = [], []
    jobs: list[JobResult] = []
    for trial in sweep.trials:
        result, first = trial.outcome.result, len(jobs)
        if result:
            jobs += [replace(j, overlaps=[first + n for n in j.overlaps]) for j in result.jobs]
            found += [(trial.ranks, _renumbered(each, first)) for each in result.findings]
        runs.append(_run(trial, first if len(jobs) > first else None))
    results = [trial.outcome.result for trial in sweep.trials if trial.outcome.result]
    usable = [t.outcome.result for t in sweep.trials if t.outcome.result and not t.flaw]
    failed = next((trial.outcome for trial in sweep.trials if trial.outcome.failure), None)
    failure = "was interrupted" if sweep.interrupted else failed.failure if failed else None
    exit_code, signal = None if failure else 0, None
    if failed and failed.result:
        exit_code, signal = failed.result.exit_code, failed.result.signal
    line = Secrets(os.environ).in_words([readable(word) for word in sweep.line])
    gaps, verdicts = _gaps(sweep, results), [result.verdict for result in results]
    if gaps:
        verdicts.append("unknown")
    return SweepResult(
        command=line,
        command_started=line,
        recording=readable(str(sweep.directory)),
        exit_code=exit_code,
        signal=signal,
        wall_s=round(sum(result.wall_s for result in results), 4),
        not_observed=gaps,
        verdict="failed" if failure else gravest(verdicts),
        failure=failure,
        jobs=jobs,
        findings=_once_each(found),
        scaling=scaling_of(usable, kind),
        growth=growth,
        runs=runs,
        finding_ranks={
            finding.rule: sorted({ranks for ranks, each in found if each.rule == finding.rule})
            for _, finding in found
        },
        interrupted=sweep.interrupted,
    ), fits
