"""The changes to a command that are worth timing, the preferred ones first."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from mpiwhy import wording
from mpiwhy.launchers.rewrite import spell_as_variables
from mpiwhy.rules.alternatives import alternatives
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.cpu import (
    busy_wait,
    confined_threads,
    helper_thread_drift,
    shared_cores,
    smt_sharing,
    thread_oversubscription,
)
from mpiwhy.rules.finding import Finding
from mpiwhy.rules.registry import is_about_speed, judge

CURED_WHILE_RUNNING = {
    rule.NAME
    for rule in (
        busy_wait,
        confined_threads,
        helper_thread_drift,
        shared_cores,
        smt_sharing,
        thread_oversubscription,
    )
}


@dataclass(frozen=True)
class Line:
    """A command, with what to set on top of the caller's environment."""

    argv: list[str]
    env: Mapping[str, str | None] = field(default_factory=dict)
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
    variables: Mapping[str, str | None] | None = None  # the same change, with no edit of the line


def _proposals(scene: RuleContext, line: Line) -> Iterator[Candidate]:
    run, findings = scene.run, list(filter(is_about_speed, judge(scene)))
    for finding in findings:
        for fix in [*finding.fixes, *alternatives(scene, finding)]:
            if fix.argv:
                changed = Line(fix.argv, {**line.env, **fix.env}, line.under_cure)
                variables = spell_as_variables(run.command, run.settings, fix.remedies)
                yield Candidate(fix.title, finding, changed, fix.safety, variables)
    for finding in findings:
        if finding.severity == "problem" and finding.rule in CURED_WHILE_RUNNING:
            cured = Line(line.argv, line.env, under_cure=True)
            yield Candidate("Let mpiwhy cure the job while it runs", finding, cured)


def candidates_for(scene: RuleContext, line: Line) -> list[Candidate]:
    """`scene` is a run of `line`."""
    distinct: list[Candidate] = []
    for candidate in _proposals(scene, line):
        if candidate.line not in [line, *(each.line for each in distinct)]:
            distinct.append(candidate)
    return distinct
