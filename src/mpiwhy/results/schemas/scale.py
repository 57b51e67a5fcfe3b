"""The JSON of `mpiwhy scale`."""

from typing import Literal, NamedTuple

from msgspec import Struct

from mpiwhy.results.metrics import Unit
from mpiwhy.results.run import Result

Law = Literal["constant", "log", "linear", "nlogn", "quadratic", "unclear"]
ScalingKind = Literal["strong", "weak"]  # the problem stays the same, or grows with the ranks


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Point(Struct):
    ranks: int
    value: float | None
    used: bool  # by the fit


class Growth(Struct, kw_only=True):
    law: Law = "unclear"
    forecast: dict[str, float | None]
    range: dict[str, tuple[float, float] | None]
    unit: Unit
    points: list[Point]
    withheld: str | None = None  # why there is no law and no forecast


class SweepRun(Struct, kw_only=True):
    ranks: int
    job: int | None  # its place in `jobs`
    recording: str | None
    output: str
    left_out: str | None  # why nothing of it is used
    crowded: str | None  # why its times are not used


class Size(Struct, kw_only=True):
    """The runs of one number of ranks. Times are medians."""

    ranks: int
    runs: int
    run_s: float
    noise: float  # by which share `run_s` may be off
    start_and_end_s: float  # the other phases
    time_s: dict[str, float] | None
    is_short_of_cpus: bool = False  # in every run; it is judged only if it pays even so
    speedup: float | None = None  # over the smallest size; in weak scaling, of the work done
    efficiency: float | None = None  # the speed-up over the ideal one
    lost_s: dict[str, float] | None = None  # by part, beyond what ideal scaling would give


class Scaling(Struct, kw_only=True):
    answer: Literal["yes", "partly", "no", "unknown"] = "unknown"
    withheld: str | None = None  # why it is unknown
    kind: ScalingKind | None = None
    is_assumed: bool = False  # the figures would also fit the other kind
    work_growth: float | None = (
        None  # of the sum over the ranks, to the largest size with enough CPUs
    )
    pays_up_to: int | None = None  # ranks
    pays_up_to_range: tuple[int, int] | None = None  # within the noise
    growing_part: str | None = None  # of `time_s`: what loses most at `growing_at`
    growing_at: int | None = None  # the first size that does not pay, or else the largest
    sizes: list[Size] = []


class SweepResult(Result, kw_only=True):
    scaling: Scaling
    growth: dict[str, Growth]
    runs: list[SweepRun]
    finding_ranks: dict[str, list[int]]  # for each rule, the sizes at which it fired
    interrupted: bool
