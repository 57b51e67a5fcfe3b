"""# stall

The job seems to hang: every rank waits in MPI, or the launcher never starts a rank.

## What

For `--hang-after` seconds, no rank finished an MPI call, computed, read or wrote. A call such as
`MPI_Test` that finds nothing is no progress. If the job was ended sooner, a quarter of its run time
is enough. This is a suspicion, because one very long call looks the same. It is not reported while
mpiwhy hears nothing from one of the nodes.

## Why

Ranks that wait in different calls, or all in a receive, are usually in a deadlock: a send is
missing, a tag is wrong, collectives are called in different orders, or sends relied on buffering. A
connection that is never answered points to a firewall or to the wrong network interface. An
`MPI_Finalize` that never ends is a fault of the MPI library or its network code.

## Example

    mpiwhy run --hang-after 30 --stop-on-hang -- mpirun -n 4 ./app

## Fix safety

There is only advice. Ranks are grouped by where they wait; look first at the smallest group, which
heads the list. `--stop-on-hang` stops the job only if nothing in it could still release the ranks.
`--timeout` always stops it.

## References

- https://github.com/open-mpi/ompi/issues/6377
- https://github.com/open-mpi/ompi/issues/11946
"""

import os

from mpiwhy import wording
from mpiwhy.analysis.failures import FINALIZES
from mpiwhy.analysis.hangs import Hang, stuck_launchers
from mpiwhy.launchers import programs
from mpiwhy.libraries import stack_patterns
from mpiwhy.model.run import Unstarted
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.failures import groups
from mpiwhy.rules.finding import Finding, Findings, Fix, Group, locate


def _network_advice(addresses: list[str]) -> tuple[str, Fix]:
    return (
        f"A connection to {wording.series(addresses[:3])} is never answered.",
        Fix(
            "Open the firewall between the nodes, or name the interface that joins them "
            "(Open MPI: --mca btl_tcp_if_include; MPICH: UCX_NET_DEVICES or FI_TCP_IFACE)"
        ),
    )


def _of_ranks(hang: Hang) -> Finding:
    calls = sorted({r.latest.status.waiting.call for r in hang.waiting if r.latest.status.waiting})
    snapshots = list(filter(None, map(groups.latest_snapshot, hang.waiting)))
    unanswered = sorted({address for snapshot in snapshots for address in snapshot.unanswered})
    if unanswered:
        kind, what = "connect", "a connection is never answered"
        why, fix = _network_advice(unanswered)
    elif set(calls) <= set(FINALIZES):
        kind, what = "finalize", "MPI_Finalize does not end"
        why = "The program has done its work; the MPI library or its network code is stuck."
        fix = Fix(
            "Finish every MPI_Isend and MPI_Irecv with MPI_Wait before MPI_Finalize, "
            "or try another MPI or transport"
        )
    elif all("init" in call.lower() for call in calls):
        kind, what = "init", "MPI_Init does not end"
        why = "The ranks have started, but the MPI library cannot connect them."
        fix = Fix("Check that all nodes have the same MPI and can reach each other")
    else:
        kind, what = "deadlock", f"every rank waits, in {wording.series(calls[:3])}"
        why = (
            "This looks like a deadlock: each rank waits for something that no other will send. "
            "One very slow MPI call would look the same."
        )
        fix = Fix(
            "Check that each receive has a send with the matching rank, tag and communicator, and "
            "that all ranks make their collective calls, such as MPI_Barrier, in the same order"
        )
    return Finding(
        severity="problem",
        where=locate(hang.waiting),
        summary=f"suspected hang: {what}",
        cost_s=round(hang.seconds, 3),
        evidence={"kind": kind, "calls": calls, "unanswered": unanswered},
        observations=[
            f"For {wording.duration(hang.seconds)}, "
            "no rank finished an MPI call, computed or moved data.",
            *groups.obstacles(hang.waiting),
        ],
        why=why,
        fixes=[fix],
        groups=groups.group_ranks(hang.waiting, hang.until),
    )


def _of_launcher(context: RuleContext, launcher: Unstarted) -> Finding:
    seconds = (launcher.ended or context.run.seen_until) - launcher.started
    name = os.path.basename("".join(launcher.launch.words[:1]))
    frames = next(
        (snapshot.native for snapshot in reversed(launcher.stacks) if snapshot.native), ()
    )
    latest = [snapshot for snapshot in launcher.stacks if snapshot.is_connected is not None][-1]
    activity = stack_patterns.activity_in(frames)
    if latest.unanswered:
        why, fix = _network_advice(latest.unanswered)
    elif scheduler := programs.scheduler_behind(launcher.launch.executable, launcher.launch.words):
        why, fix = scheduler.why_step_waits, Fix(scheduler.step_advice)
    else:
        why = f"It is busy with {activity}." if activity else "No node has reported back to it."
        fix = Fix("Check that every host name resolves, and that `ssh HOST true` returns at once")
    shown = [groups.describe_frame(frame) for frame in groups.named_frames(frames)[:4]]
    group = Group(
        where=[],
        state="has started no rank",
        seconds=round(seconds, 1),
        frames=shown,
        stacks_taken=1 if frames else 0,
    )
    return Finding(
        severity="problem",
        where=[],
        summary=f"suspected hang: {name} starts no rank",
        cost_s=round(seconds, 3),
        evidence={"kind": "launcher", "unanswered": latest.unanswered, "activity": activity},
        observations=[
            f"It was run as `{wording.shorten(wording.shell_line(launcher.launch.words), 80)}`."
        ],
        why=why,
        fixes=[fix],
        groups=[group],
    )


def find(context: RuleContext) -> Findings:
    explained = [failure.hang for failure in context.failures]
    yield from (_of_ranks(hang) for hang in context.hangs if hang not in explained)
    yield from (_of_launcher(context, launcher) for launcher in stuck_launchers(context.run))


RULE = Rule(
    page=__doc__,
    symptoms="hang, hung, deadlock, stuck, freeze, frozen, blocked, no progress, never ends, "
    "no output, timeout, firewall",
    tags={Tag.STUCK},
    find=find,
)
