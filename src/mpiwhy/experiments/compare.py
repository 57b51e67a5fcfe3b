"""Runs two commands in a random order, so that a drifting machine favours neither."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count

from mpiwhy.experiments.stats import FIRST_RISK, Batch, Speedup, speedup
from mpiwhy.report.terminal.progress_bar import Progress
from mpiwhy.results.comparison import compare_series
from mpiwhy.results.metrics import METRICS, RESOLUTION, times
from mpiwhy.results.run_metrics import RunMetrics
from mpiwhy.results.schemas.compare import Comparison, Detail, Time

NAMES = ("A", "B")
RESOLUTION_S = 1e-3
Source = RunMetrics | Callable[[], RunMetrics]  # a recording, or what makes one more
Runs = list[RunMetrics]
Series = tuple[Runs, Runs]  # before and after


def runs_for_a_verdict() -> int:
    """Of each side. With fewer, no order of them is proof once the times share the risk."""
    return next(n for n in count(1) if math.comb(2 * n, n) * FIRST_RISK >= len(times()))


def seconds_of(runs: Runs, metric: str) -> list[float]:
    """Empty unless every run has it."""
    known = [max(s, RESOLUTION_S) for run in runs if (s := run.times[metric]) is not None]
    return known if len(known) == len(runs) else []


def figures_of(runs: Runs, metric: str) -> list[float]:
    """Of a time or a detail. Empty unless every run has it."""
    if metric in times():
        return seconds_of(runs, metric)
    least = RESOLUTION[METRICS[metric].unit]
    known = [max(value, least) for run in runs if (value := run.details.get(metric)) is not None]
    return known if len(known) == len(runs) else []


def ratio_of(metric: str, batches: Sequence[Series], risk: float) -> Speedup | None:
    """After over before, if all runs have it. `risk` is for all the times together.

    A detail takes as much as a time, on top: to share it would need more runs of every job.
    """
    measured = [Batch(figures_of(new, metric), figures_of(old, metric)) for old, new in batches]
    is_whole = measured and all(all(batch) for batch in measured)
    return speedup(measured, risk / len(times())) if is_whole else None


@dataclass
class Interleaving:
    sources: tuple[Source, Source]
    repeat: int
    shuffle: Callable[[list[int]], None] = random.shuffle
    batches: list[Series] = field(default_factory=list)
    interrupted: bool = False

    def runs_of(self, side: int) -> Runs:
        source = self.sources[side]
        made = [run for batch in self.batches for run in batch[side]]
        return [source] if isinstance(source, RunMetrics) else made

    @property
    def has_failed(self) -> bool:
        """A suite that has a failing test on both sides can be compared all the same."""
        made = [run for batch in self.batches for side in batch for run in side]
        endings = {run.ending for side in (0, 1) for run in self.runs_of(side)}
        failed = (run for run in made if run.has_failed)
        return any(len(endings) > 1 or not (run.has_exited and run.jobs) for run in failed)

    def _run_batch(self, size: int, progress: Progress) -> None:
        order = [side for side in (0, 1) if callable(self.sources[side])] * size
        self.shuffle(order)
        self.batches.append(([], []))
        for side in order:
            source, done = self.sources[side], len(self.runs_of(side))
            # After a failure, each side still gets the one run that a comparison needs.
            if callable(source) and not (done and self.has_failed):
                progress.begin(f"{NAMES[side]}, run {done + 1} of {self.repeat}")
                self.batches[-1][side].append(source())

    def run(self, progress: Progress) -> None:
        progress.total = self.repeat * sum(map(callable, self.sources))
        size = runs_for_a_verdict()
        try:
            for done in range(0, self.repeat, size):
                self._run_batch(min(size, self.repeat - done), progress)
        except KeyboardInterrupt:
            self.interrupted = True

    def comparison(self) -> Comparison | None:
        """None if Ctrl-C came before each side had a run."""
        if not (self.runs_of(0) and self.runs_of(1)):
            return None
        comparison = compare_series(self.runs_of(0), self.runs_of(1))
        comparison.interrupted = self.interrupted
        batches = [] if self.has_failed else [batch for batch in self.batches if all(batch)]
        figures: list[Time | Detail] = [*comparison.times, *comparison.details]
        for each in figures:
            if (ratio := ratio_of(each.metric, batches, FIRST_RISK)) and math.isfinite(ratio.high):
                each.interval = round(ratio.low, 3), round(ratio.high, 3)
                each.significant = not ratio.low <= 1 <= ratio.high
        return comparison
