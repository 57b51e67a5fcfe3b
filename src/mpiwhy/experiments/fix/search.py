"""Searches for a faster line, one fault at a time.

Each step scouts its candidates and then proves the leader on fresh runs. The runs that chose it are
no evidence, so the number of candidates does not raise the chance of a false claim.
"""

import math
import random
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from mpiwhy import wording
from mpiwhy.experiments.fix.candidates import Candidate, Line
from mpiwhy.experiments.fix.trials import Trial, changed_job, ending, persists
from mpiwhy.experiments.runner import Observation, Runner
from mpiwhy.experiments.runs import Timing
from mpiwhy.experiments.stats import Batch, Shape, cheapest_shape, risks, speedup
from mpiwhy.report.terminal.progress_bar import Progress

DEFAULT_BUDGET_RUNS = 25  # times the first run
LOST = 1.5  # times the best time so far
SLACK_S = 1.0  # stopping a launcher can take as long
CLOSE = 1.25  # one run cannot tell such times apart
ALIKE = 1.05  # not worth leaving the preferred line for
MOST_ATTEMPTS = 3  # at an observed run with no neighbour
HEATS = 2
MOST_BATCHES = 3
WORTH_A_STEP = 0.03  # of the run


class OutOfTime(Exception):
    """The next runs do not fit the budget."""


@dataclass(frozen=True)
class Incumbent:
    """The line to beat."""

    line: Line
    seen: Observation
    seconds: float


class Search:
    def __init__(
        self,
        command: list[str],
        runner: Runner,
        shown: Progress,
        budget_s: float | None = None,
        unsafe: bool = False,
        order: random.Random | None = None,
    ) -> None:
        self.original = Line(command)
        self.first: Observation | None = None
        self.first_output = ""
        self.trials: list[Trial] = []
        self.budget_s = budget_s
        self.spent_s = 0.0
        self.interrupted = self.out_of_time = False
        self._runner, self._shown, self._unsafe = runner, shown, unsafe
        self._order = order or random.Random()
        self._started = runner.now()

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
        self.spent_s = self._runner.now() - self._started
        why = "interrupted" if self.interrupted else "out of time"
        for trial in self.trials:
            if not trial.verdict:
                trial.close("cannot tell" if trial.runs else "not tried", trial.reason or why)

    def _diagnose(self) -> Observation:
        """This run is also the warm-up. A passing neighbour can hide the fault, so it may recur."""
        for attempt in range(1, MOST_ATTEMPTS + 1):
            self._shown.total = attempt
            limit_s = self._left_s if self.first else self.budget_s
            self._shown.begin("the original, observed" + " again" * (attempt > 1))
            self.first = seen = self._runner.observe(self.original, limit_s)
            self.first_output = self._runner.last_output
            self.budget_s = self.budget_s or DEFAULT_BUDGET_RUNS * seen.timing.seconds
            has_time = self._left_s > LOST * seen.timing.seconds
            if seen.candidates or not seen.had_neighbours or not has_time:
                break
        return seen

    def _climb(self) -> None:
        seen = self._diagnose()
        incumbent = Incumbent(self.original, seen, seen.timing.seconds)
        while (winner := self._step(incumbent)) and winner.seen:
            incumbent = Incumbent(winner.candidate.line, winner.seen, winner.seconds)

    def _is_worth_trying(self, candidate: Candidate, incumbent: Incumbent) -> bool:
        if not self.winners:
            return True
        is_new = candidate.line not in [self.original, *(t.candidate.line for t in self.winners)]
        is_held_back = any(
            trial.candidate.title == candidate.title and trial.verdict == "not tried"
            for trial in self.trials
            if trial.candidate.safety != "safe"
        )
        is_costly = (candidate.finding.cost_s or 0) >= WORTH_A_STEP * incumbent.seconds
        return is_new and is_costly and not is_held_back

    def _step(self, incumbent: Incumbent) -> Trial | None:
        step, own, last_resort = len(self.winners) + 1, [], []
        for candidate in incumbent.seen.candidates:
            if not self._is_worth_trying(candidate, incumbent):
                continue
            trial = Trial(candidate, step)
            if candidate.line.under_cure and not incumbent.line.under_cure:
                last_resort.append(trial)
                continue
            self.trials.append(trial)
            if unknown := candidate.line.masked_variables:
                names = wording.series(unknown)
                trial.close("not tried", f"it needs {names}, which only the job's scripts know")
            elif candidate.safety == "safe" or self._unsafe:
                own.append(trial)
            else:
                trial.close("not tried", "not safe; --unsafe allows it")
        risk = risks()  # shared, so that every look of this step counts against one bound
        if winner := self._race(own, incumbent, risk):
            return winner
        self.trials += last_resort  # only now, as a launcher's own switch is preferred
        return self._race(last_resort, incumbent, risk)

    def _race(
        self, field: list[Trial], incumbent: Incumbent, risk: Iterator[float]
    ) -> Trial | None:
        self._shown.total += len(field)
        for trial in field:
            if self._can_spare(incumbent.seconds, field, incumbent):
                self._scout(trial, field, incumbent)
            else:
                self._shown.total -= 1
                trial.close("not tried", "the budget is kept for the proof")
        while contenders := _running(field):
            if not (leader := self._heats(contenders, incumbent)):
                continue
            self._prove(leader, incumbent, risk)
            if leader.verdict not in ("failed", "cut short"):
                for other in _running(field):
                    alike = other.seconds <= ALIKE * min(leader.seconds, *leader.scouting_s)
                    other.close("dropped", f"{'like' if alike else 'behind'} the leader")
                return leader if leader.verdict == "faster" else None
        outpaced = [t for t in field if t.verdict == "cut short" and _was_ahead(t, incumbent)]
        for trial in outpaced:  # by lines that have failed since
            trial.verdict, trial.reason = None, ""
        return self._race(outpaced, incumbent, risk) if outpaced else None

    @property
    def _left_s(self) -> float:
        if not self.budget_s:
            return math.inf
        for_stopping_s = min(2 * SLACK_S, self.budget_s / 10)
        return self.budget_s - for_stopping_s - (self._runner.now() - self._started)

    def _can_spare(self, seconds: float, field: list[Trial], incumbent: Incumbent) -> bool:
        """Unless the leader can be proven now, but could not be afterwards."""
        if not (running := _running(field)):
            return True
        times = incumbent.seconds, min(trial.seconds for trial in running)
        proof_s = cheapest_shape(*times, next(risks())).cost(*times)
        return not proof_s <= self._left_s <= seconds + CLOSE * proof_s

    def _begin(self, label: str, limit_s: float) -> float:
        """The run's time limit, within the budget."""
        if (left_s := self._left_s) <= 0:
            raise OutOfTime
        self._shown.begin(label)
        return min(limit_s, left_s)

    def _check_time(self, timing: Timing) -> None:
        if timing.status is None and self._left_s <= 0:
            raise OutOfTime

    def _ends_alike(self, trial: Trial, timing: Timing, incumbent: Incumbent) -> bool:
        trial.runs += 1
        self._check_time(timing)
        if timing.status is None:
            trial.close("cut short", f"it {ending(timing)}")
        elif timing.status != incumbent.seen.timing.status:
            trial.close("failed", f"it {ending(timing)}; see {self._runner.last_output}")
        return not trial.verdict

    def _scout(self, trial: Trial, field: list[Trial], incumbent: Incumbent) -> None:
        """An observed run, which is also its warm-up. One that a neighbour slowed is repeated."""
        best_s = min([incumbent.seconds, *(other.seconds for other in _running(field))])
        for attempt in range(1, MOST_ATTEMPTS + 1):
            limit_s = self._begin(f"{trial.candidate.title}, observed", LOST * best_s + SLACK_S)
            trial.seen = seen = self._runner.observe(trial.candidate.line, limit_s)
            is_unfair = seen.had_neighbours and not incumbent.seen.had_neighbours
            is_last = attempt == MOST_ATTEMPTS or not self._can_spare(best_s, field, incumbent)
            if not is_unfair or is_last or self._left_s <= 0:
                break
            trial.runs += 1
            self._shown.total += 1
        before, after = incumbent.seen.result, seen.result
        if not (before and after):
            trial.runs += 1
            trial.close("failed", f"it left no result; see {self._runner.last_output}")
        elif self._ends_alike(trial, seen.timing, incumbent):
            trial.scouting_s.append(seen.timing.seconds)
            if change := changed_job(before, after):
                trial.close("failed", change)
            elif persists(trial.candidate.finding, after):
                trial.close("no better", f"{trial.candidate.finding.rule} is still there")
            elif trial.seconds > CLOSE * incumbent.seconds:
                trial.close("no better", "slower in its first run")

    def _time(self, trial: Trial, incumbent: Incumbent) -> float | None:
        """None if that run put it out."""
        limit_s = self._begin(trial.candidate.title, 2 * LOST * incumbent.seconds + SLACK_S)
        timing = self._runner.time(trial.candidate.line, limit_s)
        return timing.seconds if self._ends_alike(trial, timing, incumbent) else None

    def _heats(self, contenders: list[Trial], incumbent: Incumbent) -> Trial | None:
        """The leader: of those about as fast as the fastest, the preferred one."""
        for heat in range(HEATS):
            contenders = _within(CLOSE, contenders)
            cost_s = sum(trial.seconds for trial in contenders)
            is_settled = len(contenders) < 2 or (heat and contenders[0] in _within(1, contenders))
            if is_settled or not self._can_spare(cost_s, contenders, incumbent):
                break
            self._shown.total += len(contenders)
            for trial in self._order.sample(contenders, len(contenders)):
                if seconds := self._time(trial, incumbent):
                    trial.scouting_s.append(seconds)
        return next(iter(_within(ALIKE, contenders)), None)

    def _time_incumbent(self, trial: Trial, incumbent: Incumbent) -> float | None:
        name = "the best line so far" if self.winners else "the original"
        timing = self._runner.time(incumbent.line, self._begin(name, math.inf))
        self._check_time(timing)
        if timing.status == incumbent.seen.timing.status:
            return timing.seconds
        trial.close("cannot tell", f"{name} {ending(timing)} once; see {self._runner.last_output}")
        return None

    def _batch(self, trial: Trial, incumbent: Incumbent, shape: Shape) -> Batch | None:
        batch = Batch([], [])
        plan = [(self._time_incumbent, batch.before_s)] * shape.before
        plan += [(self._time, batch.after_s)] * shape.after
        self._order.shuffle(plan)
        self._shown.total += len(plan)
        for done, (run, times) in enumerate(plan, 1):
            if (seconds := run(trial, incumbent)) is None:
                self._shown.total -= len(plan) - done
                return None
            times.append(seconds)
        return batch

    def _prove(self, trial: Trial, incumbent: Incumbent, risk: Iterator[float]) -> None:
        before_s, shape = incumbent.seconds, None
        for _ in range(MOST_BATCHES):
            this_risk = next(risk)
            shape = shape or cheapest_shape(before_s, trial.seconds, this_risk)
            if (lacking_s := shape.cost(before_s, trial.seconds) - self._left_s) > 0:
                trial.reason = f"more runs need {wording.duration(lacking_s)} beyond the budget"
                raise OutOfTime
            if not (batch := self._batch(trial, incumbent, shape)):
                return
            trial.batches.append(batch)
            before_s = statistics.median(batch.before_s)
            trial.speedup = found = speedup(trial.batches, this_risk)
            if found.low > 1 or found.high < ALIKE:
                trial.close("faster" if found.low > 1 else "no better")
                return
            if found.value < ALIKE:  # more runs would hardly settle it
                break
        trial.close("cannot tell", "any gain is within the noise")


def _running(field: list[Trial]) -> list[Trial]:
    return [trial for trial in field if trial.scouting_s and not trial.verdict]


def _was_ahead(trial: Trial, incumbent: Incumbent) -> bool:
    """Whether its only run was stopped before the incumbent would have ended."""
    return bool(trial.seen and trial.runs == 1 and trial.seen.timing.seconds < incumbent.seconds)


def _within(factor: float, field: list[Trial]) -> list[Trial]:
    best_s = min((trial.seconds for trial in _running(field)), default=0.0)
    return [trial for trial in _running(field) if trial.seconds <= factor * best_s]
