"""What `check` says, as JSON and in the terminal."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import Struct

from mpiwhy import wording
from mpiwhy.launchers.context import LaunchContext
from mpiwhy.launchers.errors import Refused, Unpredictable
from mpiwhy.libraries.mpi import Software
from mpiwhy.placement.predict import Forecast, would_be_refused
from mpiwhy.recording.records import Gap
from mpiwhy.report.terminal import node_map
from mpiwhy.report.terminal.node_map import MachineResult, Placed
from mpiwhy.report.terminal.run import alternative_lines, gap_lines, title_line
from mpiwhy.report.terminal.widgets import Line, paragraph, printable_lines
from mpiwhy.results.run import FORMAT, Gate, Version, version_of
from mpiwhy.rules.finding import Finding
from mpiwhy.rules.predicted_node import PredictedNode
from mpiwhy.rules.registry import RULES, predict
from mpiwhy.topology.machine import Machine

PREDICTED_RULES = [name for name, rule in RULES.items() if rule.predict]


class CheckResult(Struct):
    format: int
    command: list[str]
    launcher: Version | None
    machine: MachineResult
    not_observed: list[Gap]
    refused: bool = False  # the launcher would not start the job
    ranks: int | None = None
    host: str | None = None  # the one that was judged
    placement: list[Placed] = []
    pools: list[str] = []
    yields: bool | None = None
    findings: list[Finding] = []
    gates: list[Gate] = []


def unpredicted(
    command: Sequence[str], software: Software | None, machine: Machine, reason: Unpredictable
) -> CheckResult:
    refused = isinstance(reason, Refused)
    cause = f"{software} would refuse the line, as {reason.cause}" if refused else reason.cause
    return CheckResult(
        FORMAT,
        list(command),
        version_of(software),
        node_map.machine_result(machine),
        [Gap("the ranks' masks", cause, reason.remedy)],
        refused,
    )


def _findings(command: Sequence[str], seen: Forecast, site: LaunchContext) -> list[Finding]:
    binding = seen.binding
    node = PredictedNode(
        machine=seen.machine,
        ranks=seen.ranks,
        yields=seen.yields,
        launch=seen.launch,
        command=list(command),
        host=binding.share.host,
        may_bind=site.inherited == site.machine.allowed,
        why_bound=binding.why_bound,
        knows_masks=not binding.only_sizes,
        foreign_library=seen.foreign_library if binding.share.job_ranks > 1 else None,
        site=site,
    )
    found = predict(node)
    moves = (fix for finding in found for fix in finding.fixes if fix.moves_ranks)
    if any(fix.argv and would_be_refused(fix.argv, fix.env, seen.launch, site) for fix in moves):
        return predict(replace(node, may_bind=False))
    return found


def check_result(
    command: Sequence[str], seen: Forecast, site: LaunchContext, gaps: list[Gap]
) -> CheckResult:
    vague, software = seen.binding.only_sizes, seen.launch.launcher
    return CheckResult(
        FORMAT,
        list(command),
        version_of(software),
        node_map.machine_result(seen.machine),
        [
            *([Gap("the ranks' masks", vague.cause, vague.remedy)] if vague else []),
            *seen.gaps,
            *gaps,
        ],
        ranks=seen.binding.share.job_ranks,
        host=seen.binding.share.host,
        placement=node_map.placement_of(
            ((r.number, r.cpus, r.threads if seen.knows_threads else None) for r in seen.ranks),
            knows_masks=not vague,
        ),
        pools=list(dict.fromkeys(pool.name for rank in seen.ranks for pool in rank.pools)),
        yields=seen.yields,
        findings=_findings(command, seen, site),
    )


def _headline(result: CheckResult) -> Line:
    if problems := sum(finding.severity == "problem" for finding in result.findings):
        verdict = f"{wording.count(problems, 'problem')} predicted", "bold red"
    elif not result.placement:
        verdict = "the launch would be refused" if result.refused else "no prediction", "bold red"
    elif result.not_observed:
        verdict = "no problem in what can be predicted", "bold yellow"
    else:
        verdict = "no problem predicted", "bold"  # green is for a run that was seen to be healthy
    launcher = result.launcher
    facts = [str(Software(launcher.name, launcher.version))] if launcher else []
    if result.ranks:
        part = f"{len(result.placement):,} of " * (len(result.placement) < result.ranks)
        facts.append(f"{part}{wording.count(result.ranks, 'rank')} on {result.host}")
    facts.append(node_map.in_words(result.machine))
    return [("mpiwhy: ", "bold"), verdict, (f" ({'; '.join(facts)})", "")]


def layout(result: CheckResult, machine: Machine, width: int) -> list[Line]:
    lines = [_headline(result)]
    if result.placement:
        if result.placement[0].cpus:
            lines += [[], *node_map.picture(machine, result.placement, width)]
        waiting = {True: "yields", False: "spins", None: "may spin or yield"}[result.yields]
        pools = f" The threads come from {wording.series(result.pools)}." * bool(result.pools)
        lines += [[], *node_map.rank_table(result.placement)]
        lines += paragraph(f"A rank that waits in MPI {waiting}.{pools}", width)
    for finding in result.findings:
        lines += [[], title_line(finding, width), *paragraph(finding.why, width)]
        lines += alternative_lines(finding.fixes, width)
    lines += [[]] * bool(result.placement and result.not_observed)
    lines += gap_lines(result.not_observed, width)
    return printable_lines(lines)
