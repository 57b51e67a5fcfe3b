"""The gates of `--fail-on`."""

from collections.abc import Mapping, Sequence

from mpiwhy.gates.measures import measure
from mpiwhy.gates.policy import ANY_PROBLEM, Policy
from mpiwhy.gates.reasons import job_names, unobserved
from mpiwhy.model.run import Run
from mpiwhy.recording.records import Gap
from mpiwhy.results.run import Gate, JobResult, Result
from mpiwhy.rules.environment import log_flood
from mpiwhy.rules.finding import Finding
from mpiwhy.rules.lifecycle import extra_fences
from mpiwhy.rules.network import finalize_connection_storm

_OUTPUT_UNSEEN = Gap("the job's output", "it did not pass through mpiwhy", "Add --watch-output.")
_COUNTED_FOR = {
    extra_fences.NAME: "fences.init",
    finalize_connection_storm.NAME: "connections.finalize",
}


def blind_rules(result: Result, run: Run, rules: Sequence[str]) -> dict[str, Gap]:
    """Those that could not have fired, even if the report lists nothing as not observed."""
    blind = {} if run.log else {log_flood.NAME: _OUTPUT_UNSEEN}
    for rule, metric in _COUNTED_FOR.items():
        if rule in rules and (gaps := measure(metric, result, run).gaps):
            blind[rule] = gaps[0]
    return blind


def _is_meant(finding: Finding, what: str) -> bool:
    return finding.severity == "problem" if what == ANY_PROBLEM else finding.rule == what


def _told(finding: Finding, what: str, jobs: Sequence[JobResult]) -> str:
    offenders = {where.job: "" for where in finding.where}
    place = f", in {job_names(jobs, offenders)}" if len(jobs) > 1 and offenders else ""
    return f"{finding.rule}: " * (what == ANY_PROBLEM) + finding.summary + place


def _failed_by(what: str, found: Sequence[Finding], jobs: Sequence[JobResult]) -> Gate:
    offenders = sorted({where.job for finding in found for where in finding.where})
    why = "; ".join(_told(finding, what, jobs) for finding in found)
    return Gate(what, 0, len(found), False, why, offenders)


def finding_gates(
    policy: Policy,
    findings: Sequence[Finding],
    gaps: Sequence[Gap],
    blind: Mapping[str, Gap],
    jobs: Sequence[JobResult] = (),
) -> list[Gate]:
    gates = []
    for what in policy.fail_on:
        if found := [f for f in findings if f.rule not in policy.ignore and _is_meant(f, what)]:
            gates.append(_failed_by(what, found, jobs))
        elif gaps or what in blind:
            gates.append(unobserved(what, 0, gaps or [blind[what]]))
        else:
            gates.append(Gate(what, 0, 0, True, "none was found"))
    return gates
