"""The JSON of `mpiwhy scale`."""

from typing import Literal, NamedTuple

from msgspec import Struct

from mpiwhy.results.metrics import Unit
from mpiwhy.results.run import Result

Law = Literal["constant", "log", "linear", "nlogn", "quadratic", "unclear"]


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


class SweepResult(Result, kw_only=True):
    growth: dict[str, Growth]
    runs: list[SweepRun]
    finding_ranks: dict[str, list[int]]  # for each rule, the sizes at which it fired
    interrupted: bool
