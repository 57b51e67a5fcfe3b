"""How a gate says why it failed."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from mpiwhy import wording
from mpiwhy.recording.records import Gap
from mpiwhy.results.run import Gate, JobResult
from mpiwhy.wording import brief_line

MOST_NAMED = 5


def _job_name(number: int, job: JobResult) -> str:
    if job.test:
        return f"test `{wording.shorten(job.test, 80)}`"
    if job.argv:
        return f"job {number} `{brief_line(job.argv, 50)}`"
    return f"job {number}"


def job_names(jobs: Sequence[JobResult], remarks: Mapping[int, str]) -> str:
    """The first few of the jobs in `remarks`, each followed by its remark."""
    named = list(dict.fromkeys(_job_name(n, jobs[n]) + remark for n, remark in remarks.items()))
    more = max(0, len(named) - MOST_NAMED)
    return wording.series(named[:MOST_NAMED] + [wording.count(more, "other")] * bool(more))


def unobserved(what: str, limit: float | None, gaps: Sequence[Gap]) -> Gate:
    first, more = gaps[0], f" (and {len(gaps) - 1:,} more)" * (len(gaps) > 1)
    why = f"not observed: {first.what}{more}: {first.cause}. {first.remedy}"
    return Gate(what, limit, None, False, why.removesuffix("."))


def denied(gates: Sequence[Gate], why: str) -> list[Gate]:
    """Those that failed already keep their own reason."""
    return [replace(gate, passed=False, why=why) if gate.passed else gate for gate in gates]


def figure(value: float) -> str:
    """With all the digits that were compared, so that 5.0004 is not said to be over 5."""
    return f"{value:,.10g}"
