"""The traits of runs that never took place, for the logic of comparisons and bisections."""

from mpiwhy.results.metrics import TIMES, WALL, JobTraits, Traits
from mpiwhy.results.regressions import COUNTS
from mpiwhy.results.verdict import verdict_from
from mpiwhy.rules.finding import Finding

USUAL = dict.fromkeys(COUNTS, 0) | {"ranks": 4, "fences.init": 2, "yielding": "yes", "oversubscribed": "yes"}  # fmt: skip


def job(values=None, test=None, line="mpirun ./app", program="app"):
    return JobTraits(test, line, (program,), USUAL | (values or {}))


def problem(rule, cost_s=5.0, severity="problem"):
    return Finding(rule=rule, severity=severity, where=[], summary="it is so", cost_s=cost_s, evidence={}, observations=[], why="", fixes=[])  # fmt: skip


def simulated(*findings, seconds=1.0, jobs=None, ending="exit 0", gaps=()):
    times = dict.fromkeys(TIMES) | {WALL: seconds}
    stopped = "hang" if ending == "hung" else None
    by_rule = {finding.rule: finding for finding in findings}
    verdict = verdict_from(findings, gaps, has_failed=ending != "exit 0", has_ended_well=True)
    jobs = jobs or [job()]
    return Traits(["app"], "run", ending, stopped, jobs, by_rule, list(gaps), times, None, verdict)
