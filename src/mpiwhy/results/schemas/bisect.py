"""The JSON of `mpiwhy bisect`."""

from typing import Literal

from msgspec import Struct

from mpiwhy.results.run import FORMAT
from mpiwhy.results.schemas.compare import Comparison

Verdict = Literal["good", "bad", "skip"]
CriterionKind = Literal["finding", "count", "ending", "time", "figure"]


class Commit(Struct, kw_only=True):
    id: str
    subject: str
    author: str
    date: str
    parents: list[str]


class Step(Struct, kw_only=True):
    commit: Commit
    verdict: Verdict
    reason: str | None  # for a skip
    runs: int
    was_cut_short: bool


class CriterionResult(Struct):
    kind: CriterionKind
    name: str
    description: str


class Bisected(Struct, kw_only=True):
    format: int = FORMAT
    first_bad: str | None = None
    commit: Commit | None = None  # the first bad one
    reason: str | None = None  # why there is none
    candidates: list[str] = []  # it is one of these; newest first
    good: Commit
    bad: Commit
    command: list[str]
    build: str | None
    directory: str
    signal: CriterionResult | None = None
    other_signals: list[str] = []  # in which the ends differ too
    borrowed: list[str] = []  # from the user's checkout
    steps: list[Step] = []
    comparison: Comparison | None = None  # with its parent; of the ends, if they do not differ
    interrupted: bool = False
