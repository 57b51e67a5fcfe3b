"""What `bisect` found. As JSON, this is the output of its `--json`."""

from typing import Literal

from msgspec import Struct

from mpiwhy.results.comparison import Comparison
from mpiwhy.results.run import FORMAT

Verdict = Literal["good", "bad", "skip"]
SignalKind = Literal["finding", "count", "ending", "time"]


class Commit(Struct):
    id: str
    subject: str
    author: str
    date: str
    parents: list[str]


class Step(Struct):
    commit: Commit
    verdict: Verdict
    reason: str | None  # for a skip
    runs: int
    was_cut_short: bool


class SignalResult(Struct):
    kind: SignalKind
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
    signal: SignalResult | None = None
    other_signals: list[str] = []  # in which the ends differ too
    borrowed: list[str] = []  # from the user's checkout
    steps: list[Step] = []
    comparison: Comparison | None = None  # with its parent; of the ends, if they do not differ
    interrupted: bool = False
