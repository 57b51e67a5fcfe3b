"""The report for people: one screen that says what, at what cost, why, and the fix."""

from typing import TextIO

from mpiwhy import wording
from mpiwhy.analysis.phases import PHASES
from mpiwhy.recording.records import Gap
from mpiwhy.report import outcome
from mpiwhy.report.suite import (
    brief_line,
    change_summary,
    name_jobs,
    suite_cure,
    suite_sentences,
)
from mpiwhy.report.terminal.widgets import WIDTH, Line, paragraph, printable_lines, write
from mpiwhy.results.run import Result
from mpiwhy.rules.finding import Finding, Fix, Group
from mpiwhy.rules.registry import is_about_speed

BAR = 24
FULL_PROBLEMS = 3
MOST_GAPS = 4
MOST_GROUPS = 5
MOST_CHANGES = 12


def headline_of(result: Result) -> Line:
    text, colour, facts = outcome.headline(result)
    rest = f" in {wording.duration(result.wall_s)} ({facts})"
    return [("mpiwhy: ", "bold"), (text, f"bold {colour}"), (rest, "")]


def _phases(result: Result, block: str) -> Line:
    jobs = result.jobs
    totals = {
        name: sum(known)
        for name in PHASES
        if (known := [seconds for job in jobs if (seconds := job.phases_s[name]) is not None])
    }
    has_finished = result.exit_code == 0 and result.verdict != "failed"
    if len(jobs) == 1 and (jobs[0].failure or not has_finished) and totals:
        unended = next((name for name in PHASES[:-1] if name not in totals), None)
        if unended == "finalize" and "exit" in totals and jobs[0].library:  # it never got there
            totals = {name + ", unfinished" * (name == "run"): s for name, s in totals.items()}
        elif unended and jobs[0].library:  # it was cut short there, or is there still
            totals = {name: totals[name] for name in PHASES[: PHASES.index(unended)]}
            totals[f"{unended}, unfinished"] = max(0.0, result.wall_s - sum(totals.values()))
    line: Line = [("all launches: ", "dim")] if len(jobs) > 1 and totals else []
    for at, (name, seconds) in enumerate(totals.items()):
        bar = block * int(BAR * seconds / (sum(totals.values()) or 1))
        line += [
            (" | " * bool(at), "dim"),
            (f"{name} ", ""),
            (bar + " " * bool(bar), "cyan"),
            (f"{seconds:.2f}", ""),
        ]
    return line


def place_of(finding: Finding, result: Result) -> str:
    """Said only where it is not everywhere."""
    hosts = {host for where in finding.where for host in where.hosts}
    parts = []
    if len(finding.where) < len(result.jobs):
        parts.append(name_jobs([where.job for where in finding.where], result))
    elif result.suite:
        parts.append(f"all {result.suite.launches:,} launches")
    if (
        len(finding.where) == 1
        and len(finding.where[0].ranks) < result.jobs[finding.where[0].job].ranks
    ):
        parts.append(wording.numbered("rank", finding.where[0].ranks))
    if len(hosts) < (all_hosts := len({host for job in result.jobs for host in job.hosts})):
        parts.append(f"on {wording.hosts(hosts)}, {len(hosts):,} of {all_hosts:,} nodes")
    elif all_hosts > 1:
        parts.append(f"on all {all_hosts:,} nodes")
    largest = max(finding.where, key=lambda where: len(where.ranks))
    if len(finding.where) < len(result.jobs) and (argv := result.jobs[largest.job].argv):
        parts.append(f"as in `{brief_line(argv, 70)}`")
    one_node = "; the figures are one node's" * (len(hosts) > 1 and finding.cost_s is not None)
    return ", ".join(parts) + one_node


def fix_lines(fix: Fix, label: str, width: int) -> list[Line]:
    title = fix.title + " (not safe; see `mpiwhy explain`)" * (fix.safety != "safe")
    lines = paragraph(title + (":" if fix.argv else "."), width, label, "bold")
    if fix.argv:  # never wrapped, so that it can be pasted
        lines.append([(" " * len(label), ""), (wording.shell_line(fix.argv, fix.env), "green")])
    return lines


def alternative_lines(fixes: list[Fix], width: int) -> list[Line]:
    lines: list[Line] = []
    for at, fix in enumerate(fixes):
        lines += fix_lines(fix, "  Or:  " if at else "  Fix: ", width)
    return lines


def gap_lines(gaps: list[Gap], width: int) -> list[Line]:
    texts = (f"{gap.what}: {gap.cause}. {gap.remedy}" for gap in gaps)
    return [line for text in texts for line in paragraph(text, width, "not observed: ", "yellow")]


def title_line(finding: Finding, width: int) -> Line:
    is_problem = finding.severity == "problem"
    name = finding.rule if is_problem else f"note, {finding.rule}"
    line = [
        (f"{name}: ", "bold red" if is_problem else "bold"),
        (finding.summary, "bold" * is_problem),
    ]
    if finding.cost_s and finding.cost_s >= 0.01:
        cost = f"cost: about {wording.duration(finding.cost_s)}"
        line.append(
            (cost.rjust(max(len(cost) + 3, width - len(name) - 2 - len(finding.summary))), "yellow")
        )
    return line


def group_lines(groups: list[Group], result: Result) -> list[Line]:
    lines: list[Line] = []
    several_hosts = len({host for job in result.jobs for host in job.hosts}) > 1
    for group in groups[:MOST_GROUPS]:
        who = wording.numbered("rank", {rank for where in group.where for rank in where.ranks})
        if len(result.jobs) > 1:
            who += " of " + name_jobs([where.job for where in group.where], result)
        if several_hosts:
            who += " on " + wording.hosts({host for where in group.where for host in where.hosts})
        lasted = f" for {wording.duration(group.seconds)}" if group.seconds else ""
        state = f"{group.state}, {group.activity}" if group.activity else group.state
        lines.append(
            [
                (f"  {who if group.where else 'the launcher'}", "bold"),
                (f": {state}{lasted}", ""),
            ]
        )
        lines += [[(f"      {frame}", "dim")] for frame in group.frames]
    if len(groups) > MOST_GROUPS:
        lines.append([(f"  ... and {len(groups) - MOST_GROUPS} more groups; see --json", "dim")])
    return lines


def finding_lines(finding: Finding, result: Result, width: int) -> list[Line]:
    lines = [title_line(finding, width)]
    if not finding.groups and finding.where and (place := place_of(finding, result)):
        lines += paragraph(f"Where: {place}.", width)
    lines += group_lines(finding.groups, result)
    for text in (*finding.observations, finding.why):
        lines += paragraph(text, width)
    earlier = result.findings[: result.findings.index(finding)]
    if finding.fixes and any(other.fixes == finding.fixes for other in earlier):
        return lines + paragraph("The line above cures this too.", width, "  Fix: ", "bold")
    return lines + alternative_lines(finding.fixes, width)


def first_provable(result: Result) -> Finding | None:
    problems = (each for each in result.findings if each.severity == "problem")
    return next((f for f in problems if is_about_speed(f) and any(x.argv for x in f.fixes)), None)


def proof_line(finding: Finding, result: Result) -> Line:
    unsafe = ["--unsafe"] * all(fix.safety != "safe" for fix in finding.fixes if fix.argv)
    line = wording.shell_line(["mpiwhy", "fix", *unsafe, "--", *result.command])
    return [("  Prove:  ", "bold"), (line, "green")]


def _changes(result: Result, width: int) -> list[Line]:
    lines: list[Line] = [[("changed while it ran:", "bold")]] if result.changes else []
    shown: list[Fix] = []
    for change in result.changes[:MOST_CHANGES]:
        lines += paragraph(
            f"{change_summary(change, result)}.", width, f"  {wording.duration(change.at_s):>7}  "
        )
        for fix in (fix for fix in change.fixes if fix not in shown):
            shown.append(fix)
            lines += fix_lines(fix, "           Instead: ", width)
    if len(result.changes) > MOST_CHANGES:
        lines.append([(f"  ... and {len(result.changes) - MOST_CHANGES} more; see --json", "dim")])
    return lines


def layout(result: Result, width: int = WIDTH, block: str = "█") -> list[Line]:
    lines = [headline_of(result)]
    if phases := _phases(result, block):
        lines.append(phases)
    lines += paragraph(" ".join(outcome.bad_end_sentences(result)), width, "")
    for sentence in suite_sentences(result):
        lines += paragraph(sentence, width, "")
    problems = [finding for finding in result.findings if finding.severity == "problem"]
    provable = first_provable(result)
    for finding in problems[:FULL_PROBLEMS]:
        lines += [[], *finding_lines(finding, result, width)]
        if finding is provable:  # once, since one search covers them all
            lines.append(proof_line(finding, result))
    brief = result.findings[len(problems[:FULL_PROBLEMS]) :]
    if problems and (brief or result.not_observed):
        lines.append([])
    explained = next((f for f in brief if all(fix.safety == "safe" for fix in f.fixes)), None)
    for finding in brief:
        lines.append(title_line(finding, width))
        if result.suite and 0 < len(finding.where) < len(result.jobs):
            lines += paragraph(
                f"Where: {name_jobs([w.job for w in finding.where], result)}.", width
            )
        if not problems and finding is explained and finding.fixes:
            lines += paragraph(finding.observations[0], width) if finding.cost_s is None else []
            lines += fix_lines(finding.fixes[0], "  Fix: ", width) if finding.fixes[0].argv else []
    if cure := suite_cure(result, FULL_PROBLEMS):
        lines += [[], *fix_lines(cure, "Suite: ", width)]
    lines += _changes(result, width)
    if groups := outcome.untold_groups(result, problems[:FULL_PROBLEMS]):
        lines += [[(f"{outcome.groups_title(result)}:", "bold")], *group_lines(groups, result)]
    lines += gap_lines(result.not_observed[:MOST_GAPS], width)
    if len(result.not_observed) > MOST_GAPS:
        lines.append([(f"... and {len(result.not_observed) - MOST_GAPS} more; see --json", "dim")])
    return printable_lines(lines)


def show(result: Result, stream: TextIO) -> None:
    write(lambda width, block: layout(result, width, block), stream)
