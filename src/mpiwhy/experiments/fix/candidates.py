"""The changes to a command that are worth timing, and whether a run shows that one has worked."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from mpiwhy import wording
from mpiwhy.experiments.runner import Variables, failure_inside
from mpiwhy.launchers.rewrite import spell_as_variables
from mpiwhy.phases import Phase
from mpiwhy.results.run import Result, failed_launches
from mpiwhy.rules.base import Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.finding import Finding
from mpiwhy.rules.registry import alternatives, has_tag, is_about_speed, judge, names_with

SMALLER = 0.9  # of a finding's cost


@dataclass(frozen=True)
class Line:
    """A command, with what to set on top of the caller's environment."""

    argv: list[str]
    env: Variables = field(default_factory=dict)
    under_cure: bool = False  # it is run by `mpiwhy run --cure`

    @property
    def masked_variables(self) -> list[str]:
        """Those that stand in it for credentials."""
        texts = [*self.argv, *filter(None, self.env.values())]
        return list(dict.fromkeys(wording.MASKED.findall(" ".join(texts))))


@dataclass(frozen=True)
class Candidate:
    title: str
    finding: Finding  # that it should cure
    line: Line
    safety: Literal["safe", "unsafe"] = "safe"
    variables: Variables | None = None  # the same change, with no edit of the line


def _proposals(context: RuleContext, line: Line) -> Iterator[Candidate]:
    run, findings = context.run, list(filter(is_about_speed, judge(context)))
    for finding in findings:
        for fix in [*finding.fixes, *alternatives(context, finding)]:
            if fix.argv:
                changed = Line(fix.argv, {**line.env, **fix.env}, line.under_cure)
                variables = spell_as_variables(run.command, run.settings, fix.remedies)
                yield Candidate(fix.title, finding, changed, fix.safety, variables)
    for finding in findings:
        if finding.severity == "problem" and has_tag(finding.rule, Tag.CURABLE):
            cured = Line(line.argv, line.env, under_cure=True)
            yield Candidate("Let mpiwhy cure the job while it runs", finding, cured)


def candidates_for(context: RuleContext, line: Line) -> list[Candidate]:
    """`context` is a run of `line`. The preferred ones come first."""
    distinct: list[Candidate] = []
    for candidate in _proposals(context, line):
        if candidate.line not in [line, *(each.line for each in distinct)]:
            distinct.append(candidate)
    return distinct


def _sizes(result: Result) -> list[int]:
    return sorted(job.ranks for job in result.jobs)


def _finalized(result: Result) -> int:
    return sum(job.phases_s.get(Phase.FINALIZE) is not None for job in result.jobs)


def changed_job(before: Result, after: Result) -> str | None:
    """How the candidate's run was not the same job, or was not seen to be."""
    if _sizes(after) != _sizes(before):
        launches = wording.count(len(after.jobs), "launch", "launches")
        return f"it ran {wording.count(sum(_sizes(after)), 'rank')} in {launches}"
    # A pipe or a script can hide the exit status of a launch that failed.
    unheard_of = set(names_with(Tag.FAILED)) - {finding.rule for finding in before.findings}
    if finding := next((f for f in after.findings if f.rule in unheard_of), None):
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
