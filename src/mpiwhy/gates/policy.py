"""What the user demands of a run."""

from typing import NamedTuple

from mpiwhy.model.phases import PHASES
from mpiwhy.report.traits import WALL, Traits

ANY_PROBLEM = "problem"
COUNTED_PHASES = ("init", "run", "finalize")
# Named as in the JSON. All but the first are a job's.
METRICS = (
    WALL,
    *(f"phases_s.{phase}" for phase in PHASES),
    *(f"{kind}.{phase}" for kind in ("fences", "connections") for phase in COUNTED_PHASES),
    "hand_off_us",
)


class Policy(NamedTuple):
    fail_on: list[str]
    ignore: list[str]
    budgets: dict[str, float]
    baseline: Traits | None = None
    tolerance: float | None = None  # of the wall time against the baseline's, in per cent

    @property
    def has_gates(self) -> bool:
        return bool(self.fail_on or self.budgets or self.baseline)
