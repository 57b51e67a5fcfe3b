"""The findings for what a log says of its job's end."""

from mpiwhy.logs.causes import Cause, Causes
from mpiwhy.rules.finding import Finding, Fix, Where

# Each follows "the job". Any other cause is one of a launch.
_FAILURES = {
    "out-of-memory": "ran out of memory",
    "time-limit": "reached its time limit",
    "lost-node": "lost a node",
    "cancelled": "was cancelled",
    "signal": "had a process that crashed",
    "abort": "was aborted",
    "collective-mismatch": "was aborted",
    "exception": "raised an exception",
    "exit": "had a process that ended badly",
    "network": "could not set up its network",
}
_SENT_BY_OTHERS = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP")


def failure_of(cause: Cause) -> str:
    if cause.fields.get("signal") in _SENT_BY_OTHERS:
        return "had a process that was killed"
    return _FAILURES.get(cause.cause, "could not start")


def _finding(cause: Cause, observations: list[str]) -> Finding:
    fields = cause.fields
    code = [f"{fields['file']}:{fields['line']}"] if {"file", "line"} <= fields.keys() else []
    if "said" in fields:
        observations = [f"Shortly before, the log says: {fields['said']}", *observations]
    return Finding(
        rule=cause.rule,
        severity="problem",
        where=[Where(0, [*cause.hosts], [*cause.ranks])],
        summary=cause.summary,
        cause=cause.cause,
        culprits=[*cause.ranks],
        code=code,
        evidence={"message": cause.key, "line": cause.line, "fields": fields},
        observations=[*(f"It happened at {place}." for place in code), *observations],
        why=cause.why,
        fixes=[Fix(cause.next_step)],
    )


def findings_of(causes: Causes) -> list[Finding]:
    observations = []
    if causes.earlier:
        observations.append(f"Earlier, {causes.earlier.summary}, but the job went on after that.")
    if causes.ending:
        observations.append(f"After that the job made no progress, until {causes.ending.summary}.")
    findings = [_finding(causes.first, observations)] if causes.first else []
    if causes.earlier and not causes.first:
        findings.append(_finding(causes.earlier, []))
        findings[0].severity = "note"
        findings[0].why = "The program caught it, printed it and went on."
        findings[0].fixes = []
    if causes.stuck:
        findings.append(_finding(causes.stuck, ["The log shows no progress after this warning."]))
    return findings
