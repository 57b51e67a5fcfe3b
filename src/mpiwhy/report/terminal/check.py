"""The report of `mpiwhy check`: where the ranks would run, and what mpiwhy would find."""

from typing import TextIO

from mpiwhy import wording
from mpiwhy.report.phrases.environment import software_name
from mpiwhy.report.terminal import node_map, widgets
from mpiwhy.report.terminal.widgets import Line, heading, paragraph, title_line
from mpiwhy.results.schemas.check import CheckResult
from mpiwhy.results.verdict import problems_among
from mpiwhy.topology.machine import Machine

_WAITING = {
    True: "A rank that waits in MPI gives up its CPU meanwhile (it yields).",
    False: "A rank that waits in MPI keeps its CPU busy (it spins).",
    None: "mpiwhy cannot tell whether a rank that waits in MPI keeps its CPU busy or gives it up.",
}


def _headline(result: CheckResult) -> Line:
    if problems := problems_among(result.findings):
        verdict = f"{wording.count(len(problems), 'problem')} predicted", "red"
    elif not result.placement:
        verdict = "the launch would be refused" if result.refused else "no prediction", "red"
    elif result.not_observed:
        verdict = "no problem in the part that can be predicted", "yellow"
    else:
        verdict = "no problem predicted", ""  # green is for a run that was seen to be healthy
    facts = [software_name(result.launcher)] if result.launcher else []
    if result.ranks:
        ranks = wording.part_of(len(result.placement), result.ranks, "rank")
        facts.append(f"{ranks} on {result.host}")
    facts.append(node_map.summary(result.machine))
    return heading(*verdict, f" ({'; '.join(facts)})")


def layout(result: CheckResult, machine: Machine, width: int) -> list[Line]:
    lines = [_headline(result)]
    if result.placement:
        if result.placement[0].cpus:
            lines += [[], *node_map.picture(machine, result.placement, width)]
        text = _WAITING[result.yields]
        if result.pools:
            text += f" The threads come from {wording.series(result.pools)}."
        lines += [[], *node_map.rank_table(result.placement), *paragraph(text, width)]
    for finding in result.findings:
        lines += [[], title_line(finding, width), *paragraph(finding.why, width)]
        lines += widgets.alternative_lines(finding.fixes, width)
    if result.placement and result.not_observed:
        lines.append([])
    return lines + widgets.gap_lines(result.not_observed, width, "not predicted: ")


def show(result: CheckResult, machine: Machine, stream: TextIO) -> None:
    widgets.write(lambda width: layout(result, machine, width), stream)
