"""What the user demands of a run. This is imported before the job starts, so it imports little."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from mpiwhy.results.run_metrics import RunMetrics

ANY_PROBLEM = "problem"


class Policy(NamedTuple):
    fail_on: list[str]
    ignore: list[str]
    budgets: dict[str, float]  # by metric
    baseline: "RunMetrics | None" = None
    tolerance: float | None = None  # of the wall time against the baseline's, in per cent

    @property
    def has_gates(self) -> bool:
        return bool(self.fail_on or self.budgets or self.baseline)
