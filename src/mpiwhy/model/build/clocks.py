"""Puts every node's times on the run's clock.

Wall clocks are trusted until the job contradicts them. Ranks leave Init and Finalize together, so
a node that seems late or early at both has a clock that is off.
"""

from msgspec.structs import replace

from mpiwhy.model.build.launches import JobGroup
from mpiwhy.model.build.nodes import NodeBuilder
from mpiwhy.model.build.ranks import NodeGroup
from mpiwhy.model.run import ProcessHistory, Timestamps
from mpiwhy.phases import Timestamp

AGREEMENT_S = 0.05
ONE_TIMESTAMP_S = 1.0  # a difference at one timestamp alone can be a slow node
PAST_LAUNCHER_S = 0.25  # a rank can be seen to have gone this much later than its launcher


def _last(group: NodeGroup, name: Timestamp) -> float | None:
    ranks = (rank for rank in group.ranks if rank.status.world_size != 1)
    times: list[float] = [at for rank in ranks if (at := getattr(rank.timestamps, name))]
    return max(times) + group.builder.clock_offset if times else None


def _error(group: NodeGroup, reference: NodeGroup) -> float | None:
    """How far the group's clock is ahead; None if they share no timestamp."""
    names = (Timestamp.INIT_LEFT, Timestamp.FINALIZE_LEFT)
    pairs = [(_last(group, name), _last(reference, name)) for name in names]
    if not (leads := [own - other for own, other in pairs if own and other]):
        return None
    least, do_agree = min(leads, key=abs), min(leads) * max(leads) > 0
    tolerance_s = AGREEMENT_S if len(leads) > 1 else ONE_TIMESTAMP_S
    return least if do_agree and abs(least) > tolerance_s else 0.0


def _outside_launcher(job: JobGroup, group: NodeGroup) -> float:
    """How far the ranks seem to live before their launcher starts or after it ends."""
    if not job.launcher:
        return 0.0
    if (early := group.started - job.launcher.started) < -AGREEMENT_S:
        return early
    ends = [rank.ended + group.builder.clock_offset for rank in group.ranks if rank.ended]
    late = max(ends) - job.launcher.ended if ends and job.launcher.ended else 0.0
    return late if late > PAST_LAUNCHER_S else 0.0


def _correct_offsets(jobs: list[JobGroup], builders: list[NodeBuilder]) -> None:
    settled = {each for each in builders if each.node.is_launch_node}
    doubtful: set[NodeBuilder] = set()
    for job in jobs:
        reference = min(
            job.groups, key=lambda g: (g.builder not in settled, abs(_outside_launcher(job, g)))
        )
        for group in [reference, *job.groups]:
            if group.builder in settled:
                continue
            settled.add(group.builder)
            error = None if group is reference else _error(group, reference)
            is_guessed = error is None
            if error is None:
                error = _outside_launcher(job, group)
            if (is_guessed and error) or reference.builder in doubtful:
                doubtful.add(group.builder)
            group.builder.clock_offset -= error
        job.clock_is_doubtful = any(group.builder in doubtful for group in job.groups)


def _convert_process(process: ProcessHistory, offset: float) -> None:
    process.started += offset
    process.seen_until += offset
    process.ended = process.ended and process.ended + offset
    status, waiting = process.status, process.status.waiting
    process.status = replace(
        status,
        moments={name: at + offset for name, at in status.moments.items()},
        waiting=waiting and replace(waiting, since=waiting.since + offset),
    )
    process.changes = [replace(change, at=change.at + offset) for change in process.changes]
    for wait in process.waits:
        wait.at += offset
    for thread in process.threads:
        thread.born += offset
        thread.times = [at + offset for at in thread.times]


def _convert_node(builder: NodeBuilder) -> None:
    """Records are copied, since the recording may be built from again."""
    node, offset = builder.node, builder.clock_offset
    node.samples = [replace(sample, at=sample.at + offset) for sample in node.samples]
    node.neighbours = [
        replace(scan, since=scan.since + offset, at=scan.at + offset) for scan in node.neighbours
    ]
    for snapshots in node.stacks.values():
        for snapshot in snapshots:
            snapshot.at += offset
    for process in builder.processes.values():
        _convert_process(process, offset)
    for rank in node.ranks:
        rank.started += offset
        rank.seen_until += offset
        rank.ended = rank.ended and rank.ended + offset
        rank.timestamps = Timestamps._make(at and at + offset for at in rank.timestamps)


def align_clocks(jobs: list[JobGroup], builders: list[NodeBuilder]) -> None:
    _correct_offsets(jobs, builders)
    for builder in builders:
        if builder.clock_offset:
            _convert_node(builder)
