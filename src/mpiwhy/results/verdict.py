"""The one word for a run, which every headline, colour and gate follows."""

from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from mpiwhy.recording.records import Gap
from mpiwhy.rules.finding import Finding

Verdict = Literal["failed", "problems", "unknown", "healthy"]
GRAVEST_FIRST: tuple[Verdict, ...] = get_args(Verdict)


def problems_among(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "problem"]


def verdict_from(
    findings: Sequence[Finding], gaps: Sequence[Gap], *, has_failed: bool, has_ended_well: bool
) -> Verdict:
    """`has_ended_well`: there was a job, and every job was seen to its good end."""
    if has_failed:
        return "failed"
    if problems_among(findings):
        return "problems"
    return "healthy" if has_ended_well and not gaps else "unknown"


def gravest(verdicts: Iterable[Verdict]) -> Verdict:
    """Of several runs; `unknown` for none."""
    return min(verdicts, key=GRAVEST_FIRST.index, default="unknown")
