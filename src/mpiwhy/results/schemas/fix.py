"""The JSON of `mpiwhy fix`."""

from typing import Literal

from msgspec import Struct

from mpiwhy.results.run import Result
from mpiwhy.rules.finding import Finding

Verdict = Literal[
    "faster", "no better", "cannot tell", "dropped", "cut short", "failed", "not tried"
]
Answer = Literal["faster", "no better", "cannot tell", "nothing to try"]


class TrialResult(Struct, kw_only=True):
    step: int  # it is timed against the original in step 1, then against the last step's winner
    title: str
    rule: str
    safety: str
    env: dict[str, str | None]
    argv: list[str]
    verdict: Verdict
    reason: str | None
    runs: int
    wall_s: float | None  # the median
    times_s: list[float]  # of the proof
    rival_times_s: list[float]
    speedup: float | None
    interval: tuple[float, float] | None


class Best(Struct, kw_only=True):
    env: dict[str, str | None]
    argv: list[str]
    speedup: float
    interval: tuple[float, float]
    safety: str
    needs_mpiwhy: bool
    variables: dict[str, str | None] | None  # for the command as it was given
    parameter_files: dict[str, list[str]]  # likewise


class FixResult(Result, kw_only=True):
    """The fields of `Result` are the original's first run."""

    trials: list[TrialResult]
    best: Best | None
    answer: Answer | None
    no_answer: str | None  # why there is none
    remaining: list[Finding]  # the problems of the best line, or else of the original
    search_s: float
    budget_s: float | None
    out_of_time: bool
    interrupted: bool
    directory: str
