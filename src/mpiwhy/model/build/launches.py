"""Joins the parts of a job across nodes, and finds the launcher that started them."""

import os
from dataclasses import dataclass, field

from mpiwhy.launchers import programs
from mpiwhy.model.build.parts import LauncherProcess, NodeGroup

CLOCK_SLACK_S = 0.25


@dataclass(eq=False)
class Group:
    """The parts of one job."""

    parts: list[NodeGroup] = field(default_factory=list)
    launcher: LauncherProcess | None = None
    rank_numbers: set[int] = field(default_factory=set)
    clock_is_doubtful: bool = False

    def accepts(self, part: NodeGroup) -> bool:
        """Ids recur, but one job has each rank once, and one launcher."""
        has_room = self.rank_numbers.isdisjoint(rank.number for rank in part.ranks)
        return has_room and not (self.launcher and part.launcher)

    def add(self, part: NodeGroup) -> None:
        self.parts.append(part)
        self.launcher = self.launcher or part.launcher
        self.rank_numbers.update(rank.number for rank in part.ranks)


def _launch_id(part: NodeGroup) -> object:
    if not part.identity:
        return part
    known_as = part.identity.job or programs.hydra_launch(part.daemon.argv if part.daemon else [])
    return part.identity.launcher, known_as, part.identity.size


def _misfit(group: Group, launcher: LauncherProcess) -> tuple[bool, bool, int, int, float]:
    """Whether it ran another program, or at another time; then finer signs."""
    words = launcher.process.argv
    names = set().union(*(part.programs for part in group.parts))
    early = min(part.started for part in group.parts) - launcher.started
    last = max(rank.seen_until + part.node.shift for part in group.parts for rank in part.ranks)
    late = launcher.ended - last if launcher.ended else 0.0
    return (
        names.isdisjoint(map(os.path.basename, words)),
        min(early, late) < -CLOCK_SLACK_S,
        len(set(group.parts[0].argv[1:]) - set(words)),
        sum(part.node.host.partition(".")[0] not in " ".join(words) for part in group.parts),
        abs(early) + abs(late),
    )


def _adopt_launcher(group: Group, free: list[LauncherProcess]) -> None:
    """With no rank on mpiwhy's node, the launcher is known only by its line and its lifetime."""
    if not (identity := group.parts[0].identity):
        return
    under_srun = identity.launcher == "srun"
    candidates = [each for each in free if programs.is_srun(each.process.executable) == under_srun]
    best = min(candidates, key=lambda each: _misfit(group, each), default=None)
    if best and (len(free) == 1 or not all(_misfit(group, best)[:2])):
        group.launcher = best
        free.remove(best)


def group_parts(
    parts: list[NodeGroup], launchers: list[LauncherProcess]
) -> tuple[list[Group], list[LauncherProcess]]:
    """The jobs in order of their start, and the launchers of which no rank was seen."""
    groups: list[Group] = []
    latest: dict[object, Group] = {}
    for part in sorted(parts, key=lambda each: each.started):
        group = latest.get(_launch_id(part))
        if not group or not group.accepts(part):
            latest[_launch_id(part)] = group = Group()
            groups.append(group)
        group.add(part)
    used = {ancestor for part in parts for ancestor in part.ancestor_ids}
    free = [launcher for launcher in launchers if launcher.process.id not in used]
    for group in groups:
        if not group.launcher:
            _adopt_launcher(group, free)
    return groups, free
