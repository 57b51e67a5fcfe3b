"""What is known of one candidate, and what puts it out of the race."""

import statistics
from dataclasses import dataclass, field

from mpiwhy import wording
from mpiwhy.experiments.fix.candidates import Candidate
from mpiwhy.experiments.runner import Observation
from mpiwhy.experiments.runs import Timing, failure_inside
from mpiwhy.experiments.stats import Batch, Speedup
from mpiwhy.results.run import Result, failed_launches
from mpiwhy.results.schemas.fix import Verdict
from mpiwhy.rules.failures import failed_rank
from mpiwhy.rules.finding import Finding

SMALLER = 0.9  # of a finding's cost


@dataclass(eq=False)
class Trial:
    candidate: Candidate
    step: int
    verdict: Verdict | None = None  # None while it is in the race
    reason: str = ""
    seen: Observation | None = None
    scouting_s: list[float] = field(default_factory=list)  # these choose, and prove nothing
    batches: list[Batch] = field(default_factory=list)
    speedup: Speedup | None = None
    runs: int = 0

    @property
    def seconds(self) -> float:
        timed = [seconds for batch in self.batches for seconds in batch.after_s]
        return statistics.median(timed or self.scouting_s)

    def close(self, verdict: Verdict, reason: str = "") -> None:
        self.verdict, self.reason = verdict, reason


def ending(timing: Timing) -> str:
    if timing.status is None:
        return f"was stopped after {wording.duration(timing.seconds)}"
    if timing.status < 0:
        return f"was killed by {wording.signal_name(-timing.status)}"
    return f"exited with status {timing.status}"


def _sizes(result: Result) -> list[int]:
    return sorted(job.ranks for job in result.jobs)


def _finalized(result: Result) -> int:
    return sum(job.phases_s.get("finalize") is not None for job in result.jobs)


def changed_job(before: Result, after: Result) -> str | None:
    """How the candidate's run was not the same job, or was not seen to be."""
    if _sizes(after) != _sizes(before):
        launches = wording.count(len(after.jobs), "launch", "launches")
        return f"it ran {wording.count(sum(_sizes(after)), 'rank')} in {launches}"
    # A pipe or a script can hide the exit status of a launch that failed.
    known = {finding.rule for finding in before.findings}
    if finding := next((f for f in after.findings if f.rule in {failed_rank.NAME} - known), None):
        return finding.summary
    if after.failure and not before.failure and after.exit_code == 0:
        return f"it {after.failure}"
    if len(failed_launches(after)) > len(failed_launches(before)):
        return f"it {failure_inside(after)}"
    if _finalized(after) < _finalized(before):
        return "a launch no longer reached the end of MPI_Finalize"
    seen_before, seen_after = (sum(job.ranks_observed for job in r.jobs) for r in (before, after))
    return "some of its ranks were not observed" if seen_after < seen_before else None


def persists(finding: Finding, after: Result) -> bool:
    return any(
        finding.cost_s is None or each.cost_s is None or each.cost_s > SMALLER * finding.cost_s
        for each in after.findings
        if each.rule == finding.rule
    )
