"""Sets the nodes' clocks against each other.

Wall clocks are trusted until the job contradicts them. Ranks leave Init and Finalize together, so
a node that seems late or early at both has a clock that is off.
"""

from mpiwhy.model.build.launches import Group
from mpiwhy.model.build.parts import NodeGroup
from mpiwhy.model.run import Node

AGREEMENT_S = 0.05
ONE_WITNESS_S = 1.0  # a difference at one moment alone can be a slow node


def _last(part: NodeGroup, moment: str) -> float | None:
    times = [
        rank.moments[moment]
        for rank in part.ranks
        if moment in rank.moments and rank.status.world_size != 1
    ]
    return max(times) + part.node.shift if times else None


def _error(part: NodeGroup, reference: NodeGroup) -> float | None:
    """How far the part's clock is ahead; None if they share no moment."""
    pairs = [
        (_last(part, moment), _last(reference, moment)) for moment in ("init_left", "finalize_left")
    ]
    leads = [own - other for own, other in pairs if own and other]
    if not leads:
        return None
    least = min(leads, key=abs)
    agreed = min(leads) * max(leads) > 0
    return (
        least if agreed and abs(least) > (AGREEMENT_S if len(leads) > 1 else ONE_WITNESS_S) else 0.0
    )


def _outside_launcher(group: Group, part: NodeGroup) -> float:
    """How far the ranks seem to live before their launcher starts or after it ends."""
    if not group.launcher:
        return 0.0
    ends = [rank.ended + part.node.shift for rank in part.ranks if rank.ended]
    late = max(ends) - group.launcher.ended if ends and group.launcher.ended else 0.0
    early = part.started - group.launcher.started
    return early if early < -AGREEMENT_S else late if late > ONE_WITNESS_S / 4 else 0.0


def align_clocks(groups: list[Group], nodes: list[Node]) -> None:
    settled = {node for node in nodes if node.is_launch_node}
    doubtful: set[Node] = set()
    for group in groups:
        reference = min(
            group.parts, key=lambda p: (p.node not in settled, abs(_outside_launcher(group, p)))
        )
        for part in [reference, *group.parts]:
            if part.node in settled:
                continue
            settled.add(part.node)
            error = None if part is reference else _error(part, reference)
            if error is None:
                error = _outside_launcher(group, part)
                doubtful.update([part.node] if error else [])
            if reference.node in doubtful:
                doubtful.add(part.node)
            part.node.shift -= error
        group.clock_is_doubtful = any(part.node in doubtful for part in group.parts)
