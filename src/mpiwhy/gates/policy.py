"""What the user demands of a run. This is imported before the job starts, so it imports little."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from mpiwhy.results.run_metrics import RunMetrics

ANY_PROBLEM = "problem"


class ShareOfRun(float):
    """A limit on a part of the time that was given in per cent of the run phase."""


class Policy(NamedTuple):
    fail_on: list[str]
    ignore: list[str]
    budgets: dict[str, float]  # by metric; the least for one where more is better, else the most
    baseline: "RunMetrics | None" = None
    tolerance: float | None = None  # of the wall time against the baseline's, in per cent

    @property
    def has_gates(self) -> bool:
        return bool(self.fail_on or self.budgets or self.baseline)
