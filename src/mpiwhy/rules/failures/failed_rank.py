"""# failed-rank

A rank died, left or entered Finalize, and the others waited for it.

## What

It names the rank that went first, and how: an exit status, a signal, `MPI_Abort`, the kernel's
killer for lack of memory, Finalize too early, or an end before Init. Either the rest then waited
until the watchdog's time, or the launcher ended them. Workers that finish early while the others
get on are not reported. In a test that its driver passes all the same, such as a test of failures,
or in a suite that mpiwhy stopped, a launch that the launcher ended is a note. Where several ranks
die by SIGKILL within 50 ms, it says that their order is not sure. Lack of memory is named only if
the kernel counted such a kill in the rank's own cgroup.

## Why

MPI does not tell a rank that its peer has gone. An exception in mpi4py ends only that rank, which
then waits in `MPI_Finalize`, and `srun` lets the other tasks run on. The waiting ranks spin, so
the job looks busy until its time limit.

## Example

    mpiexec -n 3 python solver.py
    mpiexec -n 3 python -m mpi4py solver.py

## Fix safety

Safe, but it only makes the job end at once. Why the rank failed is in its own output.

## References

- https://github.com/firedrakeproject/mpi-pytest/issues/12
"""

import re

from mpiwhy import wording
from mpiwhy.analysis.failures import ABORT, Failure
from mpiwhy.analysis.hangs import gone_at
from mpiwhy.launchers import programs
from mpiwhy.launchers.launch import Remedy
from mpiwhy.launchers.rewrite import spell
from mpiwhy.model.run import Run
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.failures import groups
from mpiwhy.rules.finding import Finding, Findings, Fix, locate
from mpiwhy.rules.fixes import fix_from

_POINT_TO_POINT = re.compile("(?i)send|recv|probe|wait|test")


def _how(failure: Failure) -> tuple[str, str]:
    """A word for programs, and words for people."""
    rank, status = failure.rank, failure.rank.latest.status
    before_init = "" if rank.uses_mpi else " before MPI_Init"
    if status.out_of_memory:
        return "out-of-memory", f"was killed for lack of memory{before_init}"
    if status.call == ABORT:
        return "abort", "called MPI_Abort"
    if "finalize_entered" in status.moments and (failure.hang and not _died_early(failure)):
        return "early-finalize", "entered MPI_Finalize early"
    if failure.signal:
        return "signal", f"was killed by {wording.signal_name(failure.signal)}{before_init}"
    when = before_init or " without MPI_Finalize"
    kind = "before-init" if before_init else "exit"
    if status.exit_status is not None:
        return kind, f"exited with status {status.exit_status}{when}"
    return kind, f"ended{when}"


def _died_early(failure: Failure) -> bool:
    is_gone = failure.hang is not None and failure.rank in failure.hang.gone
    return is_gone and "finalize_left" not in failure.rank.latest.status.moments


def _prevention(run: Run, failure: Failure, kind: str) -> list[Fix]:
    process = failure.rank.latest.process
    uses_exceptions = programs.is_python(process.executable) and "mpi4py" not in process.argv
    if kind == "early-finalize" and uses_exceptions:
        remedy, title = (
            Remedy(abort_on_exception=True),
            "end the job when a rank raises an exception",
        )
    else:
        remedy, title = Remedy(end_job_with_a_rank=True), "end the job when a rank fails"
    is_clean = kind in ("exit", "before-init") and not failure.rank.latest.status.exit_status
    if is_clean or (kind == "early-finalize" and not uses_exceptions):
        return [Fix("Have a rank that gives up call MPI_Abort, or let all ranks leave together")]
    if failure.rank.job.launcher_id and not failure.rank.job.started:  # the line does not name it
        return [Fix("Spawn the program with `python -m mpi4py`, or have it call MPI_Abort")]
    draft = spell(run.command, run.settings, [(failure.rank.job.launch, remedy)])
    return fix_from(run, draft, title)


def _finding(context: RuleContext, failures: list[Failure]) -> Finding:
    run, failure = context.run, failures[0]
    rank, hang, (kind, how) = failure.rank, failure.hang, _how(failure)
    left_at = (kind == "early-finalize" and rank.moment("finalize_entered")) or gone_at(rank)
    went = f"Rank {rank.number} (pid {rank.latest.process.id[0]} on {rank.node.host}) went first"
    went += f", {wording.duration(left_at - rank.job.span[0])} after the launch" if left_at else ""
    if (call := rank.latest.status.call) and kind not in ("abort", "early-finalize"):
        went += f", inside {call}"
    if also := [each.number for each in failure.with_it if each is not rank]:
        went += f"; {wording.numbered('rank', also)} followed"
    if rivals := sorted(each.number for each in failure.rivals):
        went += f". The order is not sure: {wording.numbered('rank', rivals)} ended just after"
    if len(failures) > 1:
        went += f". {wording.count(len(failures) - 1, 'more launch', 'more launches')} ended so"
    finalizing = [r for r in hang.waiting if r in set(failure.with_it)] if hang else []
    until = hang.until if hang else left_at or 0.0
    advice = "Give the job more memory, or fewer ranks to a node" if kind == "out-of-memory" else ""
    advice = advice or f"Look at the output or the core file of rank {rank.number}"
    # We do not see the peer of a receive, so several ranks may also wait for each other.
    calls = [each.latest.status.call for each in failure.others]
    is_sure = (
        kind != "early-finalize" or len(calls) < 2 or not all(map(_POINT_TO_POINT.search, calls))
    )
    why = "The job ended with it."
    if hang:
        how += ", and the others wait for it" if is_sure else ", and the others wait"
        why = "Nothing tells the others, so they wait for ever."
    # Only a test driver can vouch for a failure, and one that we stopped had no chance to.
    is_passed_test = run.exit_code == 0 and all(each.rank.job.test for each in failures)
    is_excused = is_passed_test or (run.stop and len(run.jobs) > 1)
    return Finding(
        severity="problem" if hang or not is_excused else "note",
        where=locate(rank for each in failures for rank in each.with_it),
        summary=f"rank {rank.number} {how}",
        cost_s=round(hang.seconds, 3) if hang else None,
        evidence={
            "rank": rank.number,
            "or_ranks": rivals,
            "how": kind,
            "exit_status": None if finalizing else rank.latest.status.exit_status,
            "signal": None if finalizing else failure.signal,
            "waiting_ranks": sorted(each.number for each in failure.others),
            "waiting_in": sorted({each.latest.status.call for each in failure.others} - {""}),
        },
        observations=[f"{went}.", *groups.obstacles(hang.waiting if hang else [])],
        why=why if is_sure else "If its work was done, the others wait for each other instead.",
        fixes=[*(_prevention(run, failure, kind) if hang else []), Fix(advice)][:1],
        groups=groups.group_ranks(finalizing, until) + groups.group_ranks(failure.others, until),
    )


def find(context: RuleContext) -> Findings:
    """One for each hang, and one for all the launches that ended."""
    yield from (_finding(context, [failure]) for failure in context.failures if failure.hang)
    if ended := [failure for failure in context.failures if not failure.hang]:
        yield _finding(context, ended)


RULE = Rule(
    name="failed-rank",
    page=__doc__,
    symptoms="crash, segfault, killed, died, abort, exception, out of memory, oom, exit code, hang",
    tags={Tag.FAILED},
    find=find,
)
NAME = RULE.name
