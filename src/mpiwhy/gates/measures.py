"""A metric's value in each job of a run, and what keeps it from being known."""

from typing import NamedTuple

from mpiwhy.analysis import coverage, missing
from mpiwhy.gates.reasons import job_names
from mpiwhy.model.run import Job, Run
from mpiwhy.recording.records import Gap
from mpiwhy.results.metrics import WALL, whole_count
from mpiwhy.results.run import JobResult, Result

_DROP_IT = "Drop this gate, or run such jobs without it."
_WHY_UNKNOWN = {
    "phases_s": "the start or the end of that phase was not seen",
    "fences": "the probe saw no PMIx or PMI of this library, or that phase never ended",
    "connections": "the ranks use no sockets, or that phase never ended",
    "hand_off_us": "no thread traded wake-ups with a helper",
}
_NO_MPI = Gap("MPI", "no job started it", "Put mpiwhy in front of an MPI program's launcher.")


class Measured(NamedTuple):
    by_job: dict[int, float]
    gaps: list[Gap]  # with any, some job may have more


def _value(job: JobResult, metric: str) -> float | None:
    field, _, phase = metric.partition(".")
    if not phase:
        return job.hand_off_us
    return job.phases_s[phase] if field == "phases_s" else whole_count(job, field, phase)


def _is_probed(job: Job) -> bool:
    return not any(rank.is_unprobed for rank in job.ranks)


def _does_without_mpi(job: Job) -> bool:
    """As when a test driver runs a plain tool through the launcher."""
    return _is_probed(job) and not any(rank.uses_mpi for rank in job.ranks)


def _never_finalizes(job: Job) -> bool:
    """As in a test of an abort. Nothing was missed: its Finalize is known not to have begun."""
    return job.is_whole and not all("finalize_entered" in rank.moments for rank in job.ranks)


def measure(metric: str, result: Result, run: Run) -> Measured:
    unfinished = [] if run.has_ended else [coverage.UNFINISHED]
    if metric == WALL:
        return Measured({0: result.wall_s}, unfinished)
    if not run.jobs or run.is_attached:
        return Measured({}, result.not_observed or [_NO_MPI])
    values = {number: _value(job, metric) for number, job in enumerate(result.jobs)}
    known = {number: value for number, value in values.items() if value is not None}
    gaps = [*missing.gaps(run), *coverage.fell_silent(run), *unfinished]
    if not all(map(_is_probed, run.jobs)):
        gaps += result.not_observed
    unknown = [n for n in values if n not in known and not _does_without_mpi(run.jobs[n])]
    if known and metric.endswith(".finalize") and run.exit_code == 0:
        unknown = [n for n in unknown if not _never_finalizes(run.jobs[n])]
    if unknown and not gaps:
        of = f" of {job_names(result.jobs, dict.fromkeys(unknown, ''))}" * (len(values) > 1)
        gaps.append(Gap(metric + of, _WHY_UNKNOWN[metric.partition(".")[0]], _DROP_IT))
    return Measured(known, gaps if known or gaps else [_NO_MPI])
