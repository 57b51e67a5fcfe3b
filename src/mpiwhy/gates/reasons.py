"""How a gate says why it failed."""

from collections.abc import Mapping, Sequence

from mpiwhy import wording
from mpiwhy.recording.records import Gap
from mpiwhy.report.result import Gate, JobResult

MOST_NAMED = 5


def _job_name(number: int, job: JobResult) -> str:
    if job.test:
        return f"test `{wording.shorten(job.test, 80)}`"
    if job.argv:
        return f"job {number} `{wording.shorten(wording.shell_line(job.argv), 50)}`"
    return f"job {number}"


def job_names(jobs: Sequence[JobResult], remarks: Mapping[int, str]) -> str:
    """The first few of the jobs in `remarks`, each followed by its remark."""
    named = list(dict.fromkeys(_job_name(n, jobs[n]) + remark for n, remark in remarks.items()))
    more = max(0, len(named) - MOST_NAMED)
    return wording.series(named[:MOST_NAMED] + [f"{more:,} more"] * bool(more))


def unobserved(what: str, limit: float | None, gaps: Sequence[Gap]) -> Gate:
    first, more = gaps[0], f" (and {len(gaps) - 1:,} more)" * (len(gaps) > 1)
    why = f"not observed: {first.what}{more}: {first.cause}. {first.remedy}"
    return Gate(what, limit, None, False, why.removesuffix("."))


def figure(value: float) -> str:
    """With all the digits that were compared, so that 5.0004 is not said to be over 5."""
    return f"{value:,.10g}"
