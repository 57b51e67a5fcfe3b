"""Joins the parts of a job across nodes, and finds the launcher that started them."""

import os
from dataclasses import dataclass, field

from mpiwhy.model.parts import LauncherProcess, Part
from mpiwhy.runtimes import programs


@dataclass(eq=False)
class Group:
    """The parts of one job."""

    parts: list[Part] = field(default_factory=list)
    launcher: LauncherProcess | None = None
    rank_numbers: set[int] = field(default_factory=set)
    clock_is_doubtful: bool = False

    def accepts(self, part: Part) -> bool:
        """Ids recur, but one job has each rank once, and one launcher."""
        has_room = self.rank_numbers.isdisjoint(rank.number for rank in part.ranks)
        return has_room and not (self.launcher and part.launcher)

    def add(self, part: Part) -> None:
        self.parts.append(part)
        self.launcher = self.launcher or part.launcher
        self.rank_numbers.update(rank.number for rank in part.ranks)


def _launch_id(part: Part) -> object:
    if not part.identity:
        return part
    known_as = part.identity.job or programs.hydra_launch(part.daemon.argv if part.daemon else [])
    return part.identity.launcher, known_as, part.identity.size


def _adopt_launcher(group: Group, free: list[LauncherProcess]) -> None:
    """With no rank on mpiwhy's node, the launcher is known only by its kind, program and time."""
    first = group.parts[0]
    if not first.identity:
        return
    under_srun = first.identity.launcher == "srun"
    names = set().union(*(part.programs for part in group.parts))
    start = min(part.started for part in group.parts)

    def misfit(launcher: LauncherProcess) -> tuple[bool, bool, float]:
        early = start - launcher.started
        ran_then = early > -0.05 and start < (launcher.ended or float("inf"))
        return (
            names.isdisjoint(map(os.path.basename, launcher.process.argv)),
            not ran_then,
            abs(early),
        )

    candidates = [each for each in free if programs.is_srun(each.process.executable) == under_srun]
    if candidates and (len(free) == 1 or misfit(min(candidates, key=misfit))[:2] != (True, True)):
        group.launcher = min(candidates, key=misfit)
        free.remove(group.launcher)


def group_parts(
    parts: list[Part], launchers: list[LauncherProcess]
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
