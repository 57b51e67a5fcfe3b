"""What the user demands of a run. This is imported before the job starts, so it imports little."""

from typing import TYPE_CHECKING, NamedTuple

from mpiwhy.probe.layout import PHASES

if TYPE_CHECKING:
    from mpiwhy.results.metrics import Traits

ANY_PROBLEM = "problem"
# Named as in the JSON. All but the first are a job's.
METRICS = (
    "wall_s",
    *(f"phases_s.{phase}" for phase in PHASES),
    *(
        f"{kind}.{phase}"
        for kind in ("fences", "connections")
        for phase in ("init", "run", "finalize")
    ),
    "hand_off_us",
)


class Policy(NamedTuple):
    fail_on: list[str]
    ignore: list[str]
    budgets: dict[str, float]
    baseline: "Traits | None" = None
    tolerance: float | None = None  # of the wall time against the baseline's, in per cent

    @property
    def has_gates(self) -> bool:
        return bool(self.fail_on or self.budgets or self.baseline)
