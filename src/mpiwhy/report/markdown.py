"""The report as Markdown, to paste into a bug report."""

from collections.abc import Callable, Iterator, Sized

from mpiwhy import wording
from mpiwhy.model.run import Run
from mpiwhy.report import environment, outcome, phrases
from mpiwhy.report.markdown_text import block, code, prose, table
from mpiwhy.report.suite import change_summary, suite_cure, suite_sentences
from mpiwhy.results.run import Result
from mpiwhy.rules.finding import Finding, Fix, Group

MOST_ITEMS = 12


def _more(items: Sized, noun: str) -> Iterator[str]:
    if len(items) > MOST_ITEMS:
        yield f"The JSON has {wording.count(len(items) - MOST_ITEMS, f'more {noun}')}."


def _fix(fix: Fix, label: str) -> Iterator[str]:
    yield f"**{label}:** {prose(fix.title)}{' (not safe)' * (fix.safety != 'safe')}."
    if fix.argv:
        yield block([wording.shell_line(fix.argv, fix.env)], "sh")


def _groups(groups: list[Group], result: Result) -> Iterator[str]:
    if groups:
        yield block(
            line
            for group in groups[:MOST_ITEMS]
            for line in (phrases.group_title(group, result), *(f"    {f}" for f in group.frames))
        )
    yield from _more(groups, "group")


def _finding(finding: Finding, result: Result) -> Iterator[str]:
    kind = finding.severity.capitalize()
    yield f"### {kind}, {code(finding.rule)}: {prose(finding.summary)}"
    facts = {"Cost": phrases.cost(finding), "Where": phrases.place(finding, result)}
    points = [f"{name}: {text}." for name, text in facts.items() if text] + finding.observations
    yield "\n".join(f"- {prose(point)}" for point in points)
    yield from _groups(finding.groups, result)
    yield prose(finding.why)
    for at, fix in enumerate(finding.fixes):
        yield from _fix(fix, "Or" if at else "Fix")
    if line := phrases.proof(finding, result):
        yield from ("**Prove it:**", block([line], "sh"))


def _gaps(result: Result) -> Iterator[str]:
    if gaps := result.not_observed:
        yield "### Not observed"
        texts = (f"{gap.what}: {gap.cause}. {gap.remedy}" for gap in gaps[:MOST_ITEMS])
        yield "\n".join(f"- {prose(text)}" for text in texts)
        yield from _more(gaps, "gap")


def _gates(result: Result) -> Iterator[str]:
    if gates := sorted(result.gates, key=lambda gate: gate.passed):
        yield "### Gates"
        rows = (
            [code(gate.what), "passed" if gate.passed else "**failed**", prose(gate.why)]
            for gate in gates[:MOST_ITEMS]
        )
        yield table(["Gate", "Verdict", "Why"], rows)
        yield from _more(gates, "gate")


def _changes(result: Result) -> Iterator[str]:
    if result.changes:
        yield "### Changed while it ran"
    for change in result.changes[:MOST_ITEMS]:
        yield f"At {wording.duration(change.at_s)}: {prose(change_summary(change, result))}."
        for fix in change.fixes:
            yield from _fix(fix, "Instead")
    yield from _more(result.changes, "change")


def _table(
    title: str, content: phrases.Table, first: Callable[[str], str] = prose
) -> Iterator[str]:
    if content.rows:
        yield f"### {title}"
        yield table(content.heads, ([first(row[0]), *map(prose, row[1:])] for row in content.rows))
        yield prose(content.caption)


def _circumstances(run: Run) -> Iterator[str]:
    yield "### Versions and settings"
    yield "\n".join(f"- {name}: {prose(t)}" for name, t in environment.versions(run).items())
    if run.start and not run.settings:
        yield "The caller set no variable that steers MPI or threads."
    for title, lines in environment.settings(run).items():
        yield from (f"<details><summary>{title}</summary>", block(lines), "</details>")


def _parts(result: Result, run: Run) -> Iterator[str]:
    yield f"## mpiwhy: {prose(phrases.headline(result))}"
    yield prose(" ".join(outcome.bad_end_sentences(result)))
    yield prose(" ".join(suite_sentences(result)))
    if result.command:
        yield block([wording.shell_line(result.command)], "sh")
    yield from _gates(result)
    for finding in result.findings:
        yield from _finding(finding, result)
    if cure := suite_cure(result):
        yield "### For the whole suite"
        yield from _fix(cure, "Fix")
    yield from _gaps(result)
    yield from _changes(result)
    if groups := outcome.untold_groups(result, result.findings):
        yield f"### {wording.capitalised(outcome.groups_title(result))}"
        yield from _groups(groups, result)
    yield from _table("Suite", phrases.suite_table(result, phrases.MOST_JOBS), code)
    yield from _table("Jobs", phrases.job_table(result))
    yield from _circumstances(run)


def markdown_of(result: Result, run: Run) -> str:
    return "\n\n".join(filter(None, _parts(result, run))) + "\n"
