"""Whether a run did its work. If not, its figures and its lack of findings prove nothing."""

from collections.abc import Collection

from mpiwhy.analysis.job_ends import left_running
from mpiwhy.gates.reasons import job_names
from mpiwhy.model.run import Run
from mpiwhy.results.run import Result, failed_launches
from mpiwhy.rules.failures import failed_rank


def why_unsound(result: Result, run: Run, ignore: Collection[str]) -> str | None:
    """Worded to follow "the run"."""
    if result.failure:
        return result.failure
    if not run.has_ended:
        return "has no end"
    if running := left_running(run):
        return f"ended before {job_names(result.jobs, {job.number: '' for job in running})} did"
    if failed_rank.NAME in ignore or not (failed := failed_launches(result)):
        return None
    named = job_names(result.jobs, {n: f" ({result.jobs[n].failure})" for n in failed})
    return f"had a launch that failed: {named}. If that is meant, add --ignore {failed_rank.NAME}"
