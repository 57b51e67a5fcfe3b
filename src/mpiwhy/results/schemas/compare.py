"""The JSON of `mpiwhy compare`."""

from typing import Literal

from msgspec import Struct

from mpiwhy.results.metrics import Unit, Value
from mpiwhy.results.run import FORMAT
from mpiwhy.results.verdict import Verdict

State = Literal["problem", "note", "absent"]


class Side(Struct, kw_only=True):
    command: list[str]
    recordings: list[str]
    runs: int
    ending: str | None  # of the last run
    jobs: int
    not_observed: list[str]
    unmatched_jobs: list[str]  # those that the other side lacks
    yields_per_s: float | None = None  # of a rank, between Init and Finalize
    verdict: Verdict = "unknown"  # the gravest of its runs
    predates_timing: bool = False  # version 0.1.0 recorded it


class Change(Struct, kw_only=True):
    """A null on either side was not observed, so it is not known to have changed."""

    metric: str
    before: Value
    after: Value
    jobs: list[str]  # by test name or launch line
    is_steady: bool = True  # all the runs of each side agreed
    is_harmless: bool = False  # though it may look like a regression


class Presence(Struct, kw_only=True):
    state: State | None  # in most of the runs
    runs: int  # that had this state
    cost_s: float | None
    summary: str | None


class FindingChange(Struct, kw_only=True):
    rule: str
    change: Literal["came", "went", "worse", "better", "stayed"] | None
    before: Presence
    after: Presence


class Time(Struct, kw_only=True):
    metric: str
    before_s: float | None  # medians
    after_s: float | None
    # Only interleaved runs, and enough of them, fill these in.
    interval: tuple[float, float] | None = None  # of after / before
    significant: bool | None = None


class Detail(Struct, kw_only=True):
    """A part of the run phase, an efficiency, or an amount of data."""

    metric: str
    unit: Unit
    before: float | None  # medians
    after: float | None
    is_large: bool = False  # the change is, whether or not noise could explain it
    interval: tuple[float, float] | None = None  # as of a time
    significant: bool | None = None


class Comparison(Struct, kw_only=True):
    format: int = FORMAT
    before: Side
    after: Side
    matched_jobs: int
    changes: list[Change]
    same: list[str]  # the metrics that were observed, and are equal, in every job
    unknown: list[str]  # those that neither side observed in any
    findings: list[FindingChange]
    times: list[Time]
    details: list[Detail] = []
    interrupted: bool = False
