"""Makes a job out of its ranks: its launch line, its software and the CPUs that it was given."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from mpiwhy.cpulist import MOST_RANKS, parse_cpus
from mpiwhy.launchers import programs
from mpiwhy.launchers.identity import Identity, software_of
from mpiwhy.launchers.launch import Launch
from mpiwhy.launchers.registry import by_name
from mpiwhy.libraries.mpi import Software, identify_library
from mpiwhy.model.build.launches import JobGroup
from mpiwhy.model.build.ranks import LauncherProcess
from mpiwhy.model.run import Cpus, Job, Rank
from mpiwhy.schedulers import registry as schedulers


@dataclass
class Caller:
    """What mpiwhy was given, and what it learnt about the launchers."""

    command: list[str]
    settings: Mapping[str, str]
    versions: Mapping[str, str]  # by executable
    has_one_launch: bool

    def line_of(self, launcher: LauncherProcess | None) -> tuple[list[str], int | None]:
        """A launch line, and its place in the command. Launchers rename themselves and sites wrap
        them, so the arguments decide where they can."""
        words = programs.as_typed(launcher.process.argv) if launcher else []
        place = len(self.command) - len(words)
        if not (len(words) > 1 and place >= 0 and self.command[place + 1 :] == words[1:]):
            found = programs.find_launcher(self.command)
            place = -1 if found is None else found
        if self.has_one_launch and place >= 0:
            return self.command[place:], place
        return words, None

    def version_of(self, launcher: LauncherProcess | None) -> Software | None:
        text = self.versions.get(launcher.process.executable, "") if launcher else ""
        return programs.parse_version(text)

    def unseen_launch(self, launcher: LauncherProcess | None) -> Launch:
        """Without a process: the command's own launcher, which was gone too soon to be seen."""
        words, place = self.line_of(launcher)
        if launcher:
            path = launcher.process.executable
            software = self.version_of(launcher) or programs.software_by_name(path)
        else:
            path, versions = "", map(programs.parse_version, self.versions.values())
            software = next(filter(None, versions), None)
        return Launch(
            launcher=software, words=words, place=place, executable=path, settings=self.settings
        )


def _allowed_cpus(ranks: list[Rank], launcher: Software | None, caller: Caller) -> Cpus:
    """On one node: mpiwhy's own mask, as far as the cpuset and an allocation go."""
    node, process = ranks[0].node, ranks[0].process
    cpuset = parse_cpus(process.cpuset or "")
    allowed = (node.cpus & cpuset) or cpuset or node.cpus
    granted = schedulers.cpus_granted(process.settings)
    if (
        launcher
        and by_name(launcher.name).scheduler
        and not schedulers.in_allocation(caller.settings)
    ):
        return (
            frozenset().union(*node.cores) or allowed
        )  # its scheduler can be asked for the whole node
    if granted and granted < len(allowed):
        masks = {r.process.cpus for r in ranks} | {t.total.cpus for r in ranks for t in r.threads}
        used = frozenset().union(*map(parse_cpus, masks))
        # A scheduler grants whole cores, so these stand for as many cores as a fix can ask for.
        cores = sorted(node.cores, key=used.isdisjoint) or [frozenset({cpu}) for cpu in allowed]
        counted = schedulers.threads_counted(caller.settings)
        spare = [
            c for core in cores for c in sorted(core)[:counted] if c in allowed and c not in used
        ]
        return used | frozenset(spare[: max(0, granted - len(used))])
    return allowed


def _size(identity: Identity, ranks: list[Rank]) -> int | None:
    """Some launchers announce none. The world's size, or a gap in the numbers, tells as well."""
    worlds = [r.status.world_size or 0 for r in ranks if r.status.world_rank == r.number]
    world = max(worlds, default=0)
    if world > max(1, identity.size or 0):  # ranks that are each alone tell nothing
        return world
    highest = ranks[-1].number
    return identity.size or (highest + 1 if len(ranks) <= highest < MOST_RANKS else None)


def _launch(found: JobGroup, ranks: list[Rank], caller: Caller) -> Launch:
    groups, process, first = found.groups, found.launcher, ranks[0]
    launcher, (words, place) = None, caller.line_of(process)
    if identity := groups[0].identity:
        launcher = software_of(identity, caller.version_of(process), first.process.settings)
    status = max(
        (r.status for r in ranks), key=lambda s: (bool(s.library_version), bool(s.library_path))
    )
    starter = process.process if process else groups[0].daemon
    on_host = Counter(rank.node.host for rank in ranks)
    return Launch(
        launcher=launcher,
        library=identify_library(status.library_version, status.library_path, launcher),
        words=words if identity else [],
        place=place if identity else None,
        executable=starter.executable if starter else "",
        programs=frozenset(name for g in groups for name in g.programs if not name.startswith("-")),
        settings=first.process.settings,
        hosts=len(on_host),
        ranks_per_host=max(on_host.values()),
        leaves_node=any(not rank.node.is_launch_node for rank in ranks),
        rank_program=frozenset(map(os.path.basename, first.process.argv[:2])),
        caller_settings=caller.settings,
        cpus_per_core=max(map(len, first.node.cores), default=1),
    )


def make_job(found: JobGroup, caller: Caller) -> Job:
    ranks = sorted((r for group in found.groups for r in group.ranks), key=lambda r: r.number)
    launch, identity = _launch(found, ranks, caller), found.groups[0].identity
    job = Job(ranks=ranks, launch=launch, size=_size(identity, ranks) if identity else 1)
    if process := found.launcher:
        job.launcher_id = process.process.id
        job.launcher_cpus = parse_cpus(process.process.cpus)
        if not found.clock_is_doubtful:
            job.started, job.ended = process.started, process.ended
    elif not identity:
        job.started, job.ended = ranks[0].started, ranks[0].ended
    for group in found.groups:
        allowed = _allowed_cpus(group.ranks, launch.launcher, caller)
        for rank in group.ranks:
            rank.job, rank.allowed_cpus = job, allowed
            rank.yields_when_idle = bool(
                rank.cured_at("yield", "sleep")
                or rank.status.yields_when_idle
                or launch.mpi.is_set_to_yield(rank.process.settings)
            )
    return job
