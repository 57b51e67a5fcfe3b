"""Searches for a faster line, one fault at a time.

Each step screens its candidates and then proves the leader on fresh runs. The runs that chose it
are no evidence, so the number of candidates does not raise the chance of a false claim.
"""

import math
import random
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field

from mpiwhy import wording
from mpiwhy.experiments.fix.candidates import Candidate, Line, changed_job, persists
from mpiwhy.experiments.fix.machine import Machine
from mpiwhy.experiments.runner import Outcome
from mpiwhy.experiments.stats import Batch, Shape, Speedup, cheapest_shape, risks, speedup
from mpiwhy.report.terminal.progress_bar import Progress
from mpiwhy.results.schemas.fix import Verdict
from mpiwhy.rules.base import Tag
from mpiwhy.rules.registry import has_tag

DEFAULT_BUDGET_RUNS = 25  # times the first run
LOST = 1.5  # times the best time so far
SLACK_S = 1.0  # stopping a launcher can take as long
CLOSE = 1.25  # one run cannot tell such times apart
ALIKE = 1.05  # not worth leaving the preferred line for
MOST_ATTEMPTS = 3  # at an observed run with no neighbour
TIE_BREAKS = 2
MOST_BATCHES = 3
WORTH_A_STEP = 0.03  # of the run


class OutOfTime(Exception):
    """The next runs do not fit the budget."""


@dataclass(frozen=True)
class BestLine:
    """The line to beat."""

    line: Line
    observed: Outcome
    candidates: list[Candidate]
    seconds: float


@dataclass(eq=False)
class Trial:
    """What is known of one candidate."""

    candidate: Candidate
    step: int
    verdict: Verdict | None = None  # None while it is in the race
    reason: str = ""
    observed: Outcome | None = None
    next_candidates: list[Candidate] = field(default_factory=list)  # should it win
    screening_s: list[float] = field(default_factory=list)  # these choose, and prove nothing
    batches: list[Batch] = field(default_factory=list)
    speedup: Speedup | None = None
    runs: int = 0

    @property
    def seconds(self) -> float:
        timed = [seconds for batch in self.batches for seconds in batch.after_s]
        return statistics.median(timed or self.screening_s)

    def close(self, verdict: Verdict, reason: str = "") -> None:
        self.verdict, self.reason = verdict, reason


@dataclass
class Search:
    command: list[str]
    machine: Machine
    progress: Progress
    budget_s: float | None = None
    unsafe: bool = False
    order: random.Random = field(default_factory=random.Random)

    def __post_init__(self) -> None:
        self.original = Line(self.command)
        self.first: Outcome | None = None
        self.trials: list[Trial] = []
        self.spent_s = 0.0
        self.interrupted = self.out_of_time = False
        self._started = self.machine.now()

    @property
    def winners(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.verdict == "faster"]

    def run(self) -> None:
        try:
            self._climb()
        except KeyboardInterrupt:
            self.interrupted = True
        except OutOfTime:
            self.out_of_time = True
        self.spent_s = self.machine.now() - self._started
        why = "interrupted" if self.interrupted else "out of time"
        for trial in self.trials:
            if not trial.verdict:
                trial.close("cannot tell" if trial.runs else "not tried", trial.reason or why)

    def _diagnose(self) -> BestLine:
        """This run is also the warm-up. A passing neighbour can hide the fault, so it may recur."""
        for attempt in range(1, MOST_ATTEMPTS + 1):
            self.progress.total = attempt
            limit_s = self._left_s if self.first else self.budget_s
            self.progress.begin(f"the original, observed{' again' if attempt > 1 else ''}")
            run, candidates = self.machine.observe(self.original, limit_s)
            self.first = run
            self.budget_s = self.budget_s or DEFAULT_BUDGET_RUNS * run.seconds
            has_time = self._left_s > LOST * run.seconds
            if candidates or not _had_neighbours(run) or not has_time:
                break
        return BestLine(self.original, run, candidates, run.seconds)

    def _climb(self) -> None:
        best = self._diagnose()
        while (winner := self._step(best)) and winner.observed:
            line, candidates = winner.candidate.line, winner.next_candidates
            best = BestLine(line, winner.observed, candidates, winner.seconds)

    def _is_worth_trying(self, candidate: Candidate, best: BestLine) -> bool:
        if not self.winners:
            return True
        is_new = candidate.line not in [self.original, *(t.candidate.line for t in self.winners)]
        is_held_back = any(
            trial.candidate.title == candidate.title and trial.verdict == "not tried"
            for trial in self.trials
            if trial.candidate.safety != "safe"
        )
        is_costly = (candidate.finding.cost_s or 0) >= WORTH_A_STEP * best.seconds
        return is_new and is_costly and not is_held_back

    def _step(self, best: BestLine) -> Trial | None:
        step, own, last_resort = len(self.winners) + 1, [], []
        for candidate in best.candidates:
            if not self._is_worth_trying(candidate, best):
                continue
            trial = Trial(candidate, step)
            if candidate.line.under_cure and not best.line.under_cure:
                last_resort.append(trial)
                continue
            self.trials.append(trial)
            if unknown := candidate.line.masked_variables:
                names = wording.series(unknown)
                trial.close("not tried", f"it needs {names}, which only the job's scripts know")
            elif candidate.safety == "safe" or self.unsafe:
                own.append(trial)
            else:
                trial.close("not tried", "it is not safe; add --unsafe to try it")
        risk = risks()  # shared, so that every test of this step counts against one bound
        if winner := self._race(own, best, risk):
            return winner
        self.trials += last_resort  # only now, as a launcher's own switch is preferred
        return self._race(last_resort, best, risk)

    def _race(self, trials: list[Trial], best: BestLine, risk: Iterator[float]) -> Trial | None:
        self.progress.total += len(trials)
        for trial in trials:
            if self._can_spare(best.seconds, trials, best):
                self._screen(trial, trials, best)
            else:
                self.progress.total -= 1
                trial.close("not tried", "the rest of the budget was needed to time another line")
        while contenders := _running(trials):
            if not (leader := self._leader(contenders, best)):
                continue
            self._prove(leader, best, risk)
            if leader.verdict not in ("failed", "cut short"):
                for other in _running(trials):
                    alike = other.seconds <= ALIKE * min(leader.seconds, *leader.screening_s)
                    other.close(
                        "dropped", f"{'no faster' if alike else 'slower'} than the leading line"
                    )
                return leader if leader.verdict == "faster" else None
        outpaced = [t for t in trials if t.verdict == "cut short" and _was_ahead(t, best)]
        for trial in outpaced:  # by lines that have failed since
            trial.verdict, trial.reason = None, ""
        return self._race(outpaced, best, risk) if outpaced else None

    @property
    def _left_s(self) -> float:
        if not self.budget_s:
            return math.inf
        for_stopping_s = min(2 * SLACK_S, self.budget_s / 10)
        return self.budget_s - for_stopping_s - (self.machine.now() - self._started)

    def _can_spare(self, seconds: float, trials: list[Trial], best: BestLine) -> bool:
        """Unless the leader can be proven now, but could not be afterwards."""
        if not (running := _running(trials)):
            return True
        times = best.seconds, min(trial.seconds for trial in running)
        proof_s = cheapest_shape(*times, next(risks())).cost(*times)
        return not proof_s <= self._left_s <= seconds + CLOSE * proof_s

    def _begin(self, label: str, limit_s: float) -> float:
        """The run's time limit, within the budget."""
        if (left_s := self._left_s) <= 0:
            raise OutOfTime
        self.progress.begin(label)
        return min(limit_s, left_s)

    def _check_time(self, run: Outcome) -> None:
        if run.status is None and self._left_s <= 0:
            raise OutOfTime

    def _ends_alike(self, trial: Trial, run: Outcome, best: BestLine) -> bool:
        trial.runs += 1
        self._check_time(run)
        if run.status is None:
            trial.close("cut short", f"it {run.ending}")
        elif run.status != best.observed.status:
            trial.close("failed", f"it {run.ending}; see {run.output}")
        return not trial.verdict

    def _screen(self, trial: Trial, trials: list[Trial], best: BestLine) -> None:
        """An observed run, which is also its warm-up. One that a neighbour slowed is repeated."""
        best_s = min([best.seconds, *(other.seconds for other in _running(trials))])
        for attempt in range(1, MOST_ATTEMPTS + 1):
            limit_s = self._begin(f"{trial.candidate.title}, observed", LOST * best_s + SLACK_S)
            run, trial.next_candidates = self.machine.observe(trial.candidate.line, limit_s)
            trial.observed = run
            is_unfair = _had_neighbours(run) and not _had_neighbours(best.observed)
            is_last = attempt == MOST_ATTEMPTS or not self._can_spare(best_s, trials, best)
            if not is_unfair or is_last or self._left_s <= 0:
                break
            trial.runs += 1
            self.progress.total += 1
        before, after = best.observed.result, run.result
        if not (before and after):
            trial.runs += 1
            trial.close("failed", f"it left no result; see {run.output}")
        elif self._ends_alike(trial, run, best):
            trial.screening_s.append(run.seconds)
            if change := changed_job(before, after):
                trial.close("failed", change)
            elif persists(trial.candidate.finding, after):
                trial.close("no better", f"{trial.candidate.finding.rule} is still there")
            elif trial.seconds > CLOSE * best.seconds:
                trial.close("no better", "it was slower in its first run")

    def _time(self, trial: Trial, best: BestLine) -> float | None:
        """None if that run put it out."""
        limit_s = self._begin(trial.candidate.title, 2 * LOST * best.seconds + SLACK_S)
        run = self.machine.time(trial.candidate.line, limit_s)
        return run.seconds if self._ends_alike(trial, run, best) else None

    def _leader(self, contenders: list[Trial], best: BestLine) -> Trial | None:
        """Of those about as fast as the fastest, the preferred one."""
        for done in range(TIE_BREAKS):
            contenders = _within(CLOSE, contenders)
            cost_s = sum(trial.seconds for trial in contenders)
            is_settled = len(contenders) < 2 or (done and contenders[0] in _within(1, contenders))
            if is_settled or not self._can_spare(cost_s, contenders, best):
                break
            self.progress.total += len(contenders)
            for trial in self.order.sample(contenders, len(contenders)):
                if seconds := self._time(trial, best):
                    trial.screening_s.append(seconds)
        return next(iter(_within(ALIKE, contenders)), None)

    def _time_best(self, trial: Trial, best: BestLine) -> float | None:
        name = "the best line so far" if self.winners else "the original"
        run = self.machine.time(best.line, self._begin(name, math.inf))
        self._check_time(run)
        if run.status == best.observed.status:
            return run.seconds
        trial.close("cannot tell", f"{name} {run.ending} once; see {run.output}")
        return None

    def _batch(self, trial: Trial, best: BestLine, shape: Shape) -> Batch | None:
        batch = Batch([], [])
        plan = [(self._time_best, batch.before_s)] * shape.before
        plan += [(self._time, batch.after_s)] * shape.after
        self.order.shuffle(plan)
        self.progress.total += len(plan)
        for done, (time_one, times) in enumerate(plan, 1):
            if (seconds := time_one(trial, best)) is None:
                self.progress.total -= len(plan) - done
                return None
            times.append(seconds)
        return batch

    def _prove(self, trial: Trial, best: BestLine, risk: Iterator[float]) -> None:
        before_s, shape = best.seconds, None
        for _ in range(MOST_BATCHES):
            this_risk = next(risk)
            shape = shape or cheapest_shape(before_s, trial.seconds, this_risk)
            if (lacking_s := shape.cost(before_s, trial.seconds) - self._left_s) > 0:
                trial.reason = f"more runs need {wording.duration(lacking_s)} beyond the budget"
                raise OutOfTime
            if not (batch := self._batch(trial, best, shape)):
                return
            trial.batches.append(batch)
            before_s = statistics.median(batch.before_s)
            trial.speedup = found = speedup(trial.batches, this_risk)
            if found.low > 1 or found.high < ALIKE:
                trial.close("faster" if found.low > 1 else "no better")
                return
            if found.value < ALIKE:  # more runs would hardly settle it
                break
        trial.close("cannot tell", "any gain is lost in the variation between runs")


def _had_neighbours(run: Outcome) -> bool:
    findings = run.result.findings if run.result else []
    return any(has_tag(finding.rule, Tag.NEIGHBOUR) for finding in findings)


def _running(trials: list[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.screening_s and not trial.verdict]


def _was_ahead(trial: Trial, best: BestLine) -> bool:
    """Whether its only run was stopped before the best line would have ended."""
    run = trial.observed
    return bool(run and trial.runs == 1 and run.seconds < best.seconds)


def _within(factor: float, trials: list[Trial]) -> list[Trial]:
    best_s = min((trial.seconds for trial in _running(trials)), default=0.0)
    return [trial for trial in _running(trials) if trial.seconds <= factor * best_s]
