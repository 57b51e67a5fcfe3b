"""Runs that never took place, for the logic of comparisons and experiments."""

from mpiwhy.results.metrics import WALL, counts, times
from mpiwhy.results.run import JobResult, Result
from mpiwhy.results.run_metrics import JobMetrics, RunMetrics
from mpiwhy.results.verdict import verdict_from
from mpiwhy.rules.finding import Finding

USUAL = dict.fromkeys(counts(), 0) | {"ranks": 4, "fences.init": 2, "yielding": "yes", "oversubscribed": "yes"}  # fmt: skip


def job(values=None, test=None, line="mpirun ./app", program="app"):
    return JobMetrics(test=test, line=line, program=(program,), values=USUAL | (values or {}))


def problem(rule, cost_s=5.0, severity="problem"):
    return Finding(rule=rule, severity=severity, where=[], summary="it is so", cost_s=cost_s, evidence={}, observations=[], why="", fixes=[])  # fmt: skip


def simulated(*findings, seconds=1.0, jobs=None, ending="exit 0", gaps=()):
    return RunMetrics(
        command=["app"],
        recording="run",
        ending=ending,
        stopped="hang" if ending == "hung" else None,
        jobs=jobs or [job()],
        findings={finding.rule: finding for finding in findings},
        gaps=list(gaps),
        times=dict.fromkeys(times()) | {WALL: seconds},
        yields_per_s=None,
        verdict=verdict_from(findings, gaps, has_failed=ending != "exit 0", has_ended_well=True),
    )


def job_result(ranks, **fields):
    usual = {"ranks_observed": ranks, "hosts": ["node"], "phases_s": {}}
    return JobResult(launcher=None, library=None, argv=None, ranks=ranks, **usual | fields)


def run_result(jobs, findings=(), command=("app",), exit_code=0, seconds=1.0):
    return Result(
        command=list(command),
        command_started=list(command),
        recording="run",
        exit_code=exit_code,
        wall_s=seconds,
        jobs=jobs,
        findings=list(findings),
    )
