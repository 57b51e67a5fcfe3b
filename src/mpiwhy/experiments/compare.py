"""Runs two commands in a random order, so that a drifting machine favours neither."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

from mpiwhy.experiments.measurement import RUNS_FOR_A_VERDICT, Series, slowdowns
from mpiwhy.experiments.stats import FIRST_RISK
from mpiwhy.report.terminal.progress_bar import Progress
from mpiwhy.results.comparison import Comparison, compare_series
from mpiwhy.results.metrics import Traits

NAMES = ("A", "B")
Source = Traits | Callable[[], Traits]  # a recording, or what makes one more


@dataclass
class Interleaving:
    sources: tuple[Source, Source]
    repeat: int
    shuffle: Callable[[list[int]], None] = random.shuffle
    batches: list[Series] = field(default_factory=list)
    interrupted: bool = False

    def runs_of(self, side: int) -> list[Traits]:
        source = self.sources[side]
        made = [run for batch in self.batches for run in batch[side]]
        return [source] if isinstance(source, Traits) else made

    @property
    def has_failed(self) -> bool:
        """A suite that has a failing test on both sides can be compared all the same."""
        made = [run for batch in self.batches for side in batch for run in side]
        endings = {run.ending for side in (0, 1) for run in self.runs_of(side)}
        failed = (run for run in made if run.has_failed)
        return any(len(endings) > 1 or not (run.has_exited and run.jobs) for run in failed)

    def _is_futile(self, side: int) -> bool:
        """After a failure, each side still gets the one run that a comparison needs."""
        runs = self.runs_of(side)
        return bool(runs) and self.has_failed

    def _run_batch(self, size: int, shown: Progress) -> None:
        order = [side for side in (0, 1) if callable(self.sources[side])] * size
        self.shuffle(order)
        self.batches.append(([], []))
        for side in order:
            if callable(source := self.sources[side]) and not self._is_futile(side):
                shown.begin(f"{NAMES[side]}, run {len(self.runs_of(side)) + 1} of {self.repeat}")
                self.batches[-1][side].append(source())

    def run(self, shown: Progress) -> None:
        shown.total = self.repeat * sum(map(callable, self.sources))
        try:
            for done in range(0, self.repeat, RUNS_FOR_A_VERDICT):
                self._run_batch(min(RUNS_FOR_A_VERDICT, self.repeat - done), shown)
        except KeyboardInterrupt:
            self.interrupted = True

    def comparison(self) -> Comparison | None:
        """None if Ctrl-C came before each side had a run."""
        if not (self.runs_of(0) and self.runs_of(1)):
            return None
        comparison = compare_series(self.runs_of(0), self.runs_of(1))
        comparison.interrupted = self.interrupted
        batches = [] if self.has_failed else [batch for batch in self.batches if all(batch)]
        ratios = slowdowns(batches, FIRST_RISK)
        for time in comparison.times:
            if (ratio := ratios.get(time.metric)) and math.isfinite(ratio.high):
                time.interval = round(ratio.low, 3), round(ratio.high, 3)
                time.significant = not ratio.low <= 1 <= ratio.high
        return comparison
