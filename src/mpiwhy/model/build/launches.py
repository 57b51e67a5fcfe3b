"""Joins the ranks of a job across nodes, and finds the launcher that started them."""

import os
from dataclasses import dataclass, field

from mpiwhy.launchers import programs
from mpiwhy.launchers.registry import by_name
from mpiwhy.model.build.ranks import LauncherProcess, NodeGroup

CLOCK_SLACK_S = 0.25


@dataclass(eq=False)
class JobGroup:
    """The node groups of one job."""

    groups: list[NodeGroup] = field(default_factory=list)
    launcher: LauncherProcess | None = None
    rank_numbers: set[int] = field(default_factory=set)
    clock_is_doubtful: bool = False

    def accepts(self, group: NodeGroup) -> bool:
        """Ids recur, but one job has each rank once, and one launcher."""
        has_room = self.rank_numbers.isdisjoint(rank.number for rank in group.ranks)
        return has_room and not (self.launcher and group.launcher)

    def add(self, group: NodeGroup) -> None:
        self.groups.append(group)
        self.launcher = self.launcher or group.launcher
        self.rank_numbers.update(rank.number for rank in group.ranks)


def _launch_id(group: NodeGroup) -> object:
    if not group.identity:
        return group
    known_as = group.identity.job or programs.launch_id(group.daemon.argv if group.daemon else [])
    return group.identity.launcher, known_as, group.identity.size


def _mismatch(job: JobGroup, launcher: LauncherProcess) -> tuple[bool, bool, int, int, float]:
    """Whether it ran another program, or at another time; then finer signs."""
    words = launcher.process.argv
    names = set().union(*(group.programs for group in job.groups))
    early = min(group.started for group in job.groups) - launcher.started
    last = max(r.seen_until + g.builder.clock_offset for g in job.groups for r in g.ranks)
    late = launcher.ended - last if launcher.ended else 0.0
    return (
        names.isdisjoint(map(os.path.basename, words)),
        min(early, late) < -CLOCK_SLACK_S,
        len(set(job.groups[0].argv[1:]) - set(words)),
        sum(g.builder.node.host.partition(".")[0] not in " ".join(words) for g in job.groups),
        abs(early) + abs(late),
    )


def _adopt_launcher(job: JobGroup, free: list[LauncherProcess]) -> None:
    """With no rank on mpiwhy's node, the launcher is known only by its line and its lifetime."""
    if not (identity := job.groups[0].identity):
        return
    scheduler = by_name(identity.launcher).scheduler
    candidates = (
        each
        for each in free
        if programs.scheduler_behind(each.process.executable, each.process.argv) is scheduler
    )
    best = min(candidates, key=lambda each: _mismatch(job, each), default=None)
    if best and (len(free) == 1 or not all(_mismatch(job, best)[:2])):
        job.launcher = best
        free.remove(best)


def group_jobs(
    groups: list[NodeGroup], launchers: list[LauncherProcess]
) -> tuple[list[JobGroup], list[LauncherProcess]]:
    """The jobs in order of their start, and the launchers of which no rank was seen."""
    jobs: list[JobGroup] = []
    latest: dict[object, JobGroup] = {}
    for group in sorted(groups, key=lambda each: each.started):
        job = latest.get(_launch_id(group))
        if not job or not job.accepts(group):
            latest[_launch_id(group)] = job = JobGroup()
            jobs.append(job)
        job.add(group)
    used = {ancestor for group in groups for ancestor in group.ancestor_ids}
    free = [launcher for launcher in launchers if launcher.process.id not in used]
    for job in jobs:
        if not job.launcher:
            _adopt_launcher(job, free)
    return jobs, free
