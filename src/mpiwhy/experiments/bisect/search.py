"""Measures both ends, chooses a criterion, and lets `git bisect` lead to the first bad commit."""

import math
import os
from dataclasses import dataclass
from itertools import islice

from mpiwhy import wording
from mpiwhy.errors import UserError
from mpiwhy.experiments.bisect import criteria
from mpiwhy.experiments.bisect.builder import Tester, Untestable
from mpiwhy.experiments.bisect.criteria import TIME, Criterion
from mpiwhy.experiments.bisect.git import GitBisect, Worktree
from mpiwhy.experiments.compare import Runs, Series, figures_of, runs_for_a_verdict, seconds_of
from mpiwhy.experiments.stats import risks
from mpiwhy.report.terminal.progress_bar import Progress
from mpiwhy.results.comparison import compare_series
from mpiwhy.results.metrics import WALL, details
from mpiwhy.results.run_metrics import RunMetrics
from mpiwhy.results.schemas.bisect import Bisected, CriterionResult, Step, Verdict

END_RUNS = 2
MOST_BATCHES = 3
MOST_RUNS = 9  # of one commit
# As multiples of GOOD's time, with seconds added for a short job's noise.
CUT_FACTOR, CUT_MARGIN_S = 3, 2.0
LIMIT_FACTOR, LIMIT_MARGIN_S = 20, 90.0


class NoAnswer(Exception):
    """Its text is the reason, in sentences."""


def _log_of(run: RunMetrics) -> str:
    return os.path.relpath(f"{run.recording}.log")


def _why_no_criterion(good: Runs, bad: Runs, asked: str | None) -> str:
    """A run that broke off, or was not seen, does not show that BAD is as good as GOOD."""
    if odd := [run for run in bad if run.has_failed and run.ending != good[0].ending]:
        return (
            f"GOOD and BAD cannot be compared: {len(odd)} of BAD's {len(bad)} runs ended "
            f"differently from GOOD's ({odd[0].ending}); see {_log_of(odd[0])}"
        )
    if unseen := [run for run in bad if not criteria.was_seen_as_well(run, good)]:
        return (
            "GOOD and BAD cannot be compared: less was observed of BAD than of GOOD; "
            f"see {_log_of(unseen[0])}"
        )
    if asked and asked in details() and not figures_of([*good, *bad], asked):
        return f"GOOD and BAD cannot be compared: {asked} was not observed in every run"
    seen = "findings, counts or time" if good[-1].jobs else "time; no rank was observed"
    both = f" Both fail ({bad[0].ending})." if all(run.has_failed for run in bad) else ""
    return f"GOOD and BAD do not differ: BAD is no worse in {asked or seen}.{both}"


@dataclass(kw_only=True)
class Bisection:
    tree: Worktree
    tester: Tester
    progress: Progress
    result: Bisected  # filled in as it goes, so that Ctrl-C loses nothing
    asked: str | None = None  # the criterion
    limit_s: float | None = None

    def __post_init__(self) -> None:
        self._good, self._bad = self.result.good.id, self.result.bad.id
        self._runs: dict[str, Runs] = {}
        self._verdicts: dict[str, Verdict] = {}
        self._visits = 0
        self._built: str | None = None

    def _limits(self) -> tuple[float | None, float | None]:
        """When a run is plainly bad, and when it is given up."""
        if not (good := self._runs.get(self._good)):
            return self.limit_s, self.limit_s
        usual_s = max(seconds_of(good, WALL))
        limit_s = self.limit_s or LIMIT_FACTOR * usual_s + LIMIT_MARGIN_S
        return min(limit_s, CUT_FACTOR * usual_s + CUT_MARGIN_S), limit_s

    def _suspects(self) -> list[str]:
        goods = [commit for commit, verdict in self._verdicts.items() if verdict == "good"]
        bads = [commit for commit, verdict in self._verdicts.items() if verdict == "bad"]
        return self.tree.repository.between(goods or [self._good], bads[-1] if bads else self._bad)

    def _visit(self, commit: str, label: str) -> None:
        self._visits += 1
        self.progress.total = self._visits + math.ceil(math.log2(len(self._suspects()) or 1))
        self.progress.begin(f"{commit[:10]}, {label}")
        if commit != self._built:
            self._built = None
            self.tester.prepare(commit)
            self._built = commit

    def _run(self, commit: str, limit_s: float | None) -> RunMetrics:
        run = self.tester.run(limit_s)
        self._runs.setdefault(commit, []).append(run)
        return run

    def _measure_end(self, name: str, runs: int) -> Runs:
        commit, made = self._good if name == "GOOD" else self._bad, []
        needs_all = name == "GOOD" or self.asked in details()  # a run that is cut short has none
        try:
            if commit != self._built:
                self._visit(commit, name)
            for _ in range(runs):
                cut_s, limit_s = self._limits()
                made.append(run := self._run(commit, limit_s if needs_all else cut_s))
                is_steady = run.ending == self._runs[commit][0].ending
                is_of_use = run.has_exited and is_steady and (run.jobs or not run.has_failed)
                if name == "GOOD" and not is_of_use:
                    raise Untestable(f"does not run well ({run.ending}); see {_log_of(run)}")
        except Untestable as reason:
            raise NoAnswer(f"{name} {reason}") from reason
        return made

    def _slowdown(self, good: Runs, bad: Runs, metrics: list[str]) -> Criterion | None:
        """GOOD runs before and after BAD, so that BAD is not blamed for a machine that slows."""
        before, after = list(good), list(bad)
        if criteria.plain_slowdown(good, bad, metrics):
            self._measure_end("GOOD", 1)
            if criterion := criteria.plain_slowdown(good, bad, metrics):
                return criterion
            before, after = [], []
        batches: list[Series] = []
        for risk in islice(risks(), MOST_BATCHES):
            if not before:
                before = self._measure_end("GOOD", END_RUNS)
            after += self._measure_end("BAD", runs_for_a_verdict() - len(after))
            before += self._measure_end("GOOD", runs_for_a_verdict() - END_RUNS)
            batches.append((before, after))
            criterion, is_open = criteria.tested_slowdown(batches, metrics, risk)
            if criterion or not is_open:
                return criterion
            before, after = [], []
        return None

    def _choose_criterion(self) -> Criterion:
        self._measure_end("GOOD", END_RUNS)
        self._measure_end("BAD", END_RUNS)
        good, bad = self._runs[self._good], self._runs[self._bad]
        exact = list(criteria.exact_criteria(good, bad, self.asked))
        criterion = next((each for each in exact if self.asked in (None, each.name)), None)
        times = criteria.followed_times()
        if not criterion and self.asked in (None, TIME):
            criterion = self._slowdown(good, bad, times)
        elif self.asked and self.asked in (*times, *details()):
            criterion = self._slowdown(good, bad, [self.asked])
        others = filter(None, [*exact, criteria.plain_slowdown(good, bad, [WALL])])
        chosen = [] if not criterion else times if criterion.kind == TIME else [criterion.name]
        self.result.other_signals = [*dict.fromkeys(c.name for c in others if c.name not in chosen)]
        if not criterion:
            self.result.comparison = compare_series(good, bad)
            raise NoAnswer(_why_no_criterion(good, bad, self.asked))
        self.result.signal = CriterionResult(criterion.kind, criterion.name, criterion.description)
        self.progress.say(f"GOOD and BAD differ in {criterion.description}.")
        self._note(self._good, "good")
        self._note(self._bad, "bad")
        return criterion

    def _weigh(self, commit: str, criterion: Criterion) -> Verdict:
        (cut_s, limit_s), total, has_failed = self._limits(), 0.0, False
        for _ in range(MOST_RUNS):
            run = self._run(commit, cut_s)
            if (weight := criterion.weigh(run)) is not None:
                if abs(total := total + weight) >= 1:
                    break
            elif run.stopped == "timeout" and cut_s != limit_s:
                cut_s = limit_s  # slow, but not plainly for the reason that is sought
            elif has_failed or run.stopped:
                raise Untestable(
                    f"its runs do not show whether it is bad ({run.ending}); see {_log_of(run)}"
                )
            else:
                has_failed = True  # once may be chance
        return "bad" if total > 0 else "good"

    def _note(self, commit: str, verdict: Verdict, reason: str | None = None) -> None:
        runs = self._runs.get(commit, [])
        step = Step(
            commit=self.tree.repository.describe(commit),
            verdict=verdict,
            reason=reason,
            runs=len(runs),
            was_cut_short=any(run.stopped == "timeout" for run in runs),
        )
        self.result.steps.append(step)
        self._verdicts.setdefault(commit, verdict)
        subject = wording.shorten(step.commit.subject, 60)
        self.progress.say(wording.joined(": ", f"  {verdict:4} {commit[:10]} {subject}", reason))

    def _judge(self, commit: str, criterion: Criterion, label: str) -> Verdict:
        reason = None
        try:
            self._visit(commit, label)
            verdict = self._weigh(commit, criterion)
        except Untestable as error:
            verdict, reason = "skip", str(error)
        self._note(commit, verdict, reason)
        return verdict

    def _narrow(self, criterion: Criterion) -> str:
        repository = self.tree.repository
        bases = repository.merge_bases(self._good, self._bad)
        for base in (base for base in bases if base != self._good):
            if self._judge(base, criterion, "where the two branches split") == "bad":
                self._verdicts.clear()
                raise NoAnswer(
                    f"Their common ancestor {base[:10]} is bad already, so it was fixed on the way "
                    "to GOOD. Name a GOOD that is older than that."
                )
        git: GitBisect | None = None
        while untested := set(suspects := self._suspects()) - set(self._verdicts):
            # It gets the bases in GOOD's place, or it would ask for them again.
            git = git or GitBisect(repository, self.tree.git_directory / "bisect", bases, self._bad)
            if (commit := git.proposed()) not in untested:
                commit = next(each for each in suspects if each in untested)
            verdict = self._judge(commit, criterion, f"one of {len(suspects):,} left")
            git.mark(commit, verdict)
        if len(suspects) > 1:
            raise NoAnswer("The first bad commit may be one of those that were skipped.")
        return suspects[0]

    def _confirm(self, culprit: str, criterion: Criterion) -> None:
        commit = self.tree.repository.describe(culprit)
        parent = commit.parents[0]
        if parent not in self._verdicts:  # of a merge
            self._judge(parent, criterion, "the parent")
        if self._verdicts[parent] == "bad":
            self._verdicts.clear()
            raise NoAnswer(
                f"The fault came more than once: {parent[:10]} is bad, but a later commit is good."
            )
        if self._verdicts[parent] == "skip" and len(commit.parents) == 1:
            self.result.candidates = [culprit, parent]
            raise NoAnswer(
                f"{culprit[:10]} is bad, but its parent, where the branches split, was skipped."
            )
        # One verdict by chance is enough to lead astray, and only counts are free of chance.
        pair = sorted((culprit, parent), key=lambda each: each != self._built)
        for each in (c for c in pair if criterion.kind != "count" and self._verdicts[c] != "skip"):
            if self._judge(each, criterion, "once more") != self._verdicts[each]:
                self._verdicts.clear()
                raise NoAnswer(
                    f"The search led to {culprit[:10]}, but the verdict on {each[:10]} did not "
                    "hold when it ran again. The fault comes and goes, it came in small steps, or "
                    "the machine changed its speed."
                )
        self.result.first_bad, self.result.commit = culprit, commit
        if self._verdicts[parent] != "skip":
            self.result.comparison = compare_series(self._runs[parent], self._runs[culprit])

    def run(self) -> None:
        result = self.result
        try:
            criterion = self._choose_criterion()
            self._confirm(self._narrow(criterion), criterion)
        except NoAnswer as reason:
            result.reason = str(reason)
        except UserError as error:
            result.reason = f"{error.problem} {error.next_step}"
        except KeyboardInterrupt:
            result.reason, result.interrupted = "Interrupted.", True
        if self._verdicts and not (result.first_bad or result.candidates):
            result.candidates = self._suspects()
