"""# failed-rank

A rank crashed or left early, and the other ranks waited for it or were ended.

## What

The finding names the rank that failed first, and how: with an exit status, by a signal, through
`MPI_Abort`, killed for lack of memory, by calling `MPI_Finalize` too early, or by ending before
`MPI_Init`. The other ranks then waited long enough to count as hung, or the launcher ended them.
Workers that finish early while the others carry on are not reported.

If several ranks die by SIGKILL within 50 ms, the finding says that their order is not sure. It
blames memory only if Linux counted such a kill in the rank's own cgroup (its container or batch
job). Linux kills the process that holds the most memory, so of ranks that die together the finding
names the largest, and says so if another may have been as large. A launch that the launcher ended
is only a note if its test passed all the same, or if mpiwhy itself stopped the test suite.

## Why

MPI does not tell a rank that another has gone. An exception in mpi4py ends only the script of that
rank, which then waits in `MPI_Finalize`, and `srun` lets the other ranks run on. They keep their
CPUs busy while they wait, so the job looks alive until its time limit.

## Example

    mpiexec -n 3 python solver.py             # hangs after an exception
    mpiexec -n 3 python -m mpi4py solver.py   # ends at once

## Fix safety

Safe, but the fix only makes the job end at once. To learn why the rank failed, read its output.

## References

- https://github.com/firedrakeproject/mpi-pytest/issues/12
"""

import re
import signal
from enum import StrEnum

from mpiwhy import wording
from mpiwhy.analysis import memory_pressure
from mpiwhy.analysis.failures import ABORT, Failure
from mpiwhy.launchers import programs
from mpiwhy.launchers.launch import Remedy
from mpiwhy.model.run import Rank, Run
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.failures import groups
from mpiwhy.rules.finding import Finding, Findings, Fix, locate
from mpiwhy.rules.fixes import remedy_fixes

_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT)
_POINT_TO_POINT = re.compile("(?i)send|recv|probe|wait|test")


class _How(StrEnum):
    """The values of `how` in the evidence."""

    OUT_OF_MEMORY = "out-of-memory"
    ABORT = "abort"
    EARLY_FINALIZE = "early-finalize"
    SIGNAL = "signal"
    BEFORE_INIT = "before-init"
    EXIT = "exit"


def _how(failure: Failure) -> tuple[_How, str]:
    rank, hang, status = failure.rank, failure.hang, failure.rank.latest.status
    before_init, times = "" if rank.uses_mpi else " before MPI_Init", rank.latest.timestamps
    if status.out_of_memory:
        return _How.OUT_OF_MEMORY, f"was killed for lack of memory{before_init}"
    if status.call == ABORT:
        return _How.ABORT, "called MPI_Abort"
    if hang and times.finalize_entered and (times.finalize_left or rank not in hang.gone):
        return _How.EARLY_FINALIZE, "entered MPI_Finalize early"
    if failure.signal:
        return _How.SIGNAL, f"was killed by {wording.signal_name(failure.signal)}{before_init}"
    ended = "ended" if status.exit_status is None else f"exited with status {status.exit_status}"
    if before_init:
        return _How.BEFORE_INIT, ended + before_init
    return _How.EXIT, f"{ended} without MPI_Finalize"


def _prevention(run: Run, rank: Rank, how: _How) -> list[Fix]:
    """Of the wait, not of the failure."""
    process, job = rank.latest.process, rank.job
    uses_exceptions = programs.is_python(process.executable) and "mpi4py" not in process.argv
    is_clean = how in (_How.EXIT, _How.BEFORE_INIT) and not rank.latest.status.exit_status
    if is_clean or (how is _How.EARLY_FINALIZE and not uses_exceptions):
        return [Fix("Call MPI_Abort when one rank gives up, or have all ranks finish together")]
    if job.launcher_id and not job.started:  # the line does not name it
        return [Fix("Spawn the program with `python -m mpi4py`, or have it call MPI_Abort")]
    if how is _How.EARLY_FINALIZE:
        remedy, event = Remedy(abort_on_exception=True), "raises an exception"
    else:
        remedy, event = Remedy(end_job_with_a_rank=True), "fails"
    return remedy_fixes(run, [(job.launch, remedy)], f"end the job when a rank {event}")


def _advice(failure: Failure, how: _How) -> str:
    if how is _How.OUT_OF_MEMORY:
        return "Give the job more memory, or put fewer ranks on each node"
    if how is _How.SIGNAL and failure.signal in (signal.SIGKILL, signal.SIGTERM):
        return "Find out what sent the signal: look for a memory or time limit in the job's log"
    advice = f"Read the last output of rank {failure.rank.number}"
    if how is _How.SIGNAL and failure.signal in _CRASHES:
        advice += ". To find the line, build with -g and run the program in a debugger"
    return advice


def _account(failures: list[Failure], how: _How, left_at: float | None) -> str:
    failure, rank = failures[0], failures[0].rank
    went = f"Rank {rank.number} (pid {rank.latest.process.id[0]} on {rank.node.host}) "
    went += "entered MPI_Finalize first" if how is _How.EARLY_FINALIZE else "ended first"
    if left_at:
        went += f", {wording.duration(left_at - rank.job.span[0])} after the launch"
    if (call := rank.latest.status.call) and how not in (_How.ABORT, _How.EARLY_FINALIZE):
        went += f", inside {call}"
    if followers := [each.number for each in failure.with_it if each is not rank]:
        went += f"; {wording.numbered('rank', followers)} followed"
    if suspects := [each.number for each in failure.also_suspect]:
        rivals = wording.numbered("rank", suspects)
        if how is _How.OUT_OF_MEMORY:
            went += f". The rank is not sure: {rivals} died with it and may have held as much"
        else:
            went += f". The order is not sure: {rivals} ended just after"
    if len(failures) > 1:
        went += f". {wording.count(len(failures) - 1, 'more launch', 'more launches')} failed too"
    return f"{went}."


def _memory(rank: Rank) -> tuple[list[str], dict[str, int]]:
    """Its peak against its limit, in words and as evidence."""
    if not (limit := memory_pressure.limit_of(rank)):
        return [], {}
    under = [each for each in rank.node.ranks if memory_pressure.limit_of(each) is limit]
    peak = memory_pressure.peak_under(limit, under)
    sentence = memory_pressure.against_the_limit(limit, under)
    return [sentence], {"peak_bytes": peak, "limit_bytes": limit.limit_bytes}


def _finding(run: Run, failures: list[Failure]) -> Finding:
    failure = failures[0]
    rank, hang, (how, what) = failure.rank, failure.hang, _how(failure)
    is_finalizing = how is _How.EARLY_FINALIZE
    left_at = (is_finalizing and rank.timestamps.finalize_entered) or rank.gone_at
    waiting, until = (hang.waiting, hang.until) if hang else ([], left_at or 0.0)
    with_it, calls = set(failure.with_it), [each.latest.status.call for each in failure.others]
    finalizing = [each for each in waiting if each in with_it]
    why = "The job ended with it."
    # We do not see the peer of a receive, so several ranks may also wait for each other.
    if is_finalizing and len(calls) > 1 and all(map(_POINT_TO_POINT.search, calls)):
        what += ", and the others wait"
        why = "If that rank had finished its work, the others are waiting for each other."
    elif hang:
        what += ", and the others wait for it"
        why = "MPI does not tell the other ranks, so they wait for ever."
    is_of_another_job = any(each.job is not rank.job for each in failure.others)
    who = f"rank {rank.number}" + (f" of job {rank.job.number}" if is_of_another_job else "")
    # Only a test driver can vouch for a failure, and one that we stopped had no chance to.
    is_passed_test = run.exit_code == 0 and all(each.rank.job.test for each in failures)
    is_excused = is_passed_test or (run.stop and len(run.jobs) > 1)
    memory, in_bytes = _memory(rank) if how is _How.OUT_OF_MEMORY else ([], {})
    return Finding(
        severity="problem" if hang or not is_excused else "note",
        where=locate(rank for each in failures for rank in each.with_it),
        summary=f"{who} {what}",
        cost_s=round(hang.seconds, 3) if hang else None,
        evidence={
            "rank": rank.number,
            "or_ranks": sorted(each.number for each in failure.also_suspect),
            "how": how.value,
            "exit_status": None if finalizing else rank.latest.status.exit_status,
            "signal": None if finalizing else failure.signal,
            "waiting_ranks": sorted(each.number for each in failure.others),
            "waiting_in": sorted(set(calls) - {""}),
            **in_bytes,
        },
        observations=[_account(failures, how, left_at), *memory, *groups.obstacles(waiting)],
        why=why,
        fixes=(_prevention(run, rank, how) if hang else []) or [Fix(_advice(failure, how))],
        groups=groups.group_ranks(finalizing, until) + groups.group_ranks(failure.others, until),
    )


def find(context: RuleContext) -> Findings:
    """One for each hang, and one for all the launches that ended."""
    yield from (_finding(context.run, [failure]) for failure in context.failures if failure.hang)
    if ended := [failure for failure in context.failures if not failure.hang]:
        yield _finding(context.run, ended)


RULE = Rule(
    page=__doc__,
    symptoms="crash, segfault, segmentation fault, sigsegv, signal, killed, died, dead, fails, "
    "abort, mpi_abort, exception, traceback, out of memory, oom, exit code, hang, sigkill, "
    "sigabrt, exit 137, exit 139, core file, core dump",
    tags={Tag.FAILED},
    find=find,
)
