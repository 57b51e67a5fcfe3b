"""Sets the nodes' clocks against each other.

Wall clocks are trusted until the job contradicts them. Ranks leave Init and Finalize together, so
a node that seems late or early at both has a clock that is off.
"""

from operator import attrgetter

from mpiwhy.model.build.jobs import JobGroup
from mpiwhy.model.build.nodes import NodeBuilder
from mpiwhy.model.build.ranks import NodeGroup
from mpiwhy.phases import Timestamp

AGREEMENT_S = 0.05
ONE_TIMESTAMP_S = 1.0  # a difference at one timestamp alone can be a slow node
PAST_LAUNCHER_S = 0.25  # a rank can be seen to have gone this much later than its launcher


def _last(group: NodeGroup, name: Timestamp) -> float | None:
    times = [rank.timestamps for rank in group.ranks if rank.status.world_size != 1]
    return max(filter(None, map(attrgetter(name), times)), default=None)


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
    ends = [rank.ended for rank in group.ranks if rank.ended]
    late = max(ends) - job.launcher.ended if ends and job.launcher.ended else 0.0
    return late if late > PAST_LAUNCHER_S else 0.0


def align_clocks(jobs: list[JobGroup], builders: list[NodeBuilder]) -> None:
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
            guess = _outside_launcher(job, group) if error is None else 0.0
            if guess or reference.builder in doubtful:
                doubtful.add(group.builder)
            group.builder.move_clock(-(error or guess))
        job.clock_is_doubtful = any(group.builder in doubtful for group in job.groups)
