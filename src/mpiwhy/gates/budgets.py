"""The gates of `--max`."""

from mpiwhy.gates.measures import measure
from mpiwhy.gates.reasons import figure, job_names, unobserved
from mpiwhy.model.run import Run
from mpiwhy.results.metrics import WALL
from mpiwhy.results.run import Gate, Result


def budget_gate(metric: str, limit: float, result: Result, run: Run) -> Gate:
    by_job, gaps = measure(metric, result, run)
    over = sorted((job for job in by_job if by_job[job] > limit), key=lambda job: -by_job[job])
    if gaps and not over:
        return unobserved(metric, limit, gaps)
    worst = max(by_job.values())
    why = f"{figure(worst)} is {'over' if over else 'within'} the budget of {figure(limit)}"
    if metric == WALL:
        return Gate(metric, limit, worst, not over, why)
    if over and len(result.jobs) > 1:
        named = job_names(result.jobs, {job: f" has {figure(by_job[job])}" for job in over})
        why = (
            f"over the budget of {figure(limit)} in {len(over):,} of {len(by_job):,} jobs: {named}"
        )
    return Gate(metric, limit, worst, not over, why, sorted(over))
