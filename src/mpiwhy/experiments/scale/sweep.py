"""Runs one launch line at several sizes, and says which runs can be believed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mpiwhy import wording
from mpiwhy.experiments.runs import Outcome, Terms, observed_run
from mpiwhy.report.terminal.progress_bar import Progress
from mpiwhy.results.run import JobResult
from mpiwhy.rules.cpu import (
    busy_wait,
    confined_threads,
    cpu_quota,
    foreign_load,
    shared_cores,
    thread_oversubscription,
)
from mpiwhy.rules.environment import singleton_ranks

PLACEHOLDER = "{n}"
_SHORT_OF_CPUS = {
    rule.NAME
    for rule in (
        busy_wait,
        confined_threads,
        cpu_quota,
        foreign_load,
        shared_cores,
        thread_oversubscription,
    )
}


@dataclass(frozen=True)
class Flaw:
    cause: str  # follows "the run"
    remedy: str
    at_every_size: bool = False


@dataclass(frozen=True)
class Trial:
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
            step = "Sweep one of them: give its launch line alone."
            return Flaw(f"made {len(result.jobs):,} launches", step, True)
        (job,) = result.jobs
        if any(finding.rule == singleton_ranks.NAME for finding in result.findings):
            step = "Use the launcher of the program's own MPI."
            return Flaw("started ranks that each had a world of 1", step, True)
        if job.ranks != self.ranks:
            step = f"Put {PLACEHOLDER} where the line gives the total number of ranks."
            return Flaw(f"had {wording.count(job.ranks, 'rank')} instead", step)
        if job.ranks_observed < job.ranks:
            return Flaw(f"was observed in only {job.ranks_observed:,} of its ranks", see)
        return None

    @property
    def job(self) -> JobResult | None:
        return self.outcome.result.jobs[0] if self.outcome.result and not self.flaw else None

    @property
    def crowded(self) -> str | None:
        """Why this run's times tell of the machine and not of the job."""
        if not (result := self.outcome.result):
            return None
        if any(job.oversubscribed for job in result.jobs):
            return "more ranks than CPUs"
        return wording.series(sorted({f.rule for f in result.findings} & _SHORT_OF_CPUS)) or None


@dataclass
class Sweep:
    line: list[str]
    sizes: list[int]
    directory: Path
    trials: list[Trial] = field(default_factory=list)
    interrupted: bool = False


def line_for(line: Sequence[str], ranks: int) -> list[str]:
    return [word.replace(PLACEHOLDER, str(ranks)) for word in line]


def run_sweep(
    sweep: Sweep, repeat: int, limit_s: float | None, terms: Terms, shown: Progress
) -> None:
    """Round by round, so that a slow minute of the machine does not pass for one size's cost."""
    plan = [(turn, ranks) for turn in range(1, repeat + 1) for ranks in sweep.sizes]
    try:
        while plan:
            turn, ranks = plan.pop(0)
            shown.begin(wording.count(ranks, "rank") + f", round {turn}" * (repeat > 1))
            recording = sweep.directory / f"n{ranks}-{turn}"
            argv = line_for(sweep.line, ranks)
            outcome = observed_run(argv, recording, limit_s=limit_s, terms=terms)
            sweep.trials.append(trial := Trial(ranks, outcome))
            if flaw := trial.flaw:
                shown.say(f"The run of {wording.count(ranks, 'rank')} {flaw.cause}.")
                plan = [] if flaw.at_every_size else [step for step in plan if step[1] != ranks]
                shown.total = len(sweep.trials) + len(plan)
    except KeyboardInterrupt:
        sweep.interrupted = True
