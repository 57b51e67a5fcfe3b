"""Makes a job out of its ranks: its launch line, its software and the CPUs that it was given."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from mpiwhy.cpulist import parse_cpus
from mpiwhy.launchers import programs
from mpiwhy.launchers.errors import MOST_RANKS
from mpiwhy.launchers.identity import Identity
from mpiwhy.launchers.launch import Launch
from mpiwhy.launchers.srun import launcher as slurm
from mpiwhy.libraries.mpi import Software, identify_library, is_set_to_yield
from mpiwhy.model.build.launches import JobGroup
from mpiwhy.model.build.ranks import LauncherProcess
from mpiwhy.model.run import Cpus, Job, Rank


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

    def software_of(self, launcher: LauncherProcess | None) -> Software | None:
        if not launcher:
            return None
        return programs.parse_version(self.versions.get(launcher.process.executable, ""))

    def unseen_launch(self, launcher: LauncherProcess) -> Launch:
        words, place = self.line_of(launcher)
        executable = launcher.process.executable
        software = self.software_of(launcher) or programs.software_by_name(executable)
        return Launch(software, None, words, place, executable, frozenset(), self.settings, 1, 1)

    def refused_launch(self) -> list[Launch]:
        """The command's own launcher, if it was gone too soon to be seen."""
        words, place = self.line_of(None)
        software = next(filter(None, map(programs.parse_version, self.versions.values())), None)
        launch = Launch(software, None, words, place, "", frozenset(), self.settings, 1, 1)
        return [launch] if words else []


def _masks(rank: Rank) -> set[str]:
    return {rank.process.cpus, *(thread.total.cpus for thread in rank.threads)}


def _allowed_cpus(ranks: list[Rank], launcher: Software | None, caller: Caller) -> Cpus:
    """On one node: mpiwhy's own mask, as far as the cpuset and a Slurm allocation go."""
    node, process = ranks[0].node, ranks[0].process
    cpuset = parse_cpus(process.cpuset or "")
    allowed = (node.cpus & cpuset) or cpuset or node.cpus
    granted = slurm.cpus_granted(process.settings)
    if launcher and launcher.name == "srun" and not slurm.in_allocation(caller.settings):
        return frozenset().union(*node.cores) or allowed  # this srun can ask for the whole node
    if granted and granted < len(allowed):
        used = frozenset().union(*map(parse_cpus, set().union(*map(_masks, ranks))))
        # Slurm grants whole cores, so these stand for as many cores as a fix can ask for.
        cores = sorted(node.cores, key=used.isdisjoint) or [frozenset({cpu}) for cpu in allowed]
        counted = slurm.threads_counted(caller.settings)
        spare = [
            c for core in cores for c in sorted(core)[:counted] if c in allowed and c not in used
        ]
        return used | frozenset(spare[: max(0, granted - len(used))])
    return allowed


def _launcher(identity: Identity, told: Software | None, settings: Mapping[str, str]) -> Software:
    if told and told.name == "mvapich" and identity.launcher == "mpich":  # its own Hydra
        return told
    version = settings.get("OMPI_VERSION") if identity.launcher == "openmpi" else None
    return Software(identity.launcher, version or (told.version if told else None))


def _size(identity: Identity, ranks: list[Rank]) -> int | None:
    """Some launchers announce none. The world's size, or a gap in the numbers, tells as well."""
    worlds = [r.status.world_size or 0 for r in ranks if r.status.world_rank == r.number]
    world = max(worlds, default=0)
    if world > max(1, identity.size or 0):  # ranks that are each alone tell nothing
        return world
    highest = ranks[-1].number
    return identity.size or (highest + 1 if len(ranks) <= highest < MOST_RANKS else None)


def make_job(found: JobGroup, caller: Caller) -> Job:
    groups, process = found.groups, found.launcher
    ranks = sorted((rank for group in groups for rank in group.ranks), key=lambda rank: rank.number)
    identity, settings = groups[0].identity, ranks[0].process.settings
    launcher = _launcher(identity, caller.software_of(process), settings) if identity else None
    status = max(
        (r.status for r in ranks), key=lambda s: (bool(s.library_version), bool(s.library_path))
    )
    words, place = caller.line_of(process) if identity else ([], None)
    on_host = Counter(rank.node.host for rank in ranks)
    launch = Launch(
        launcher,
        identify_library(status.library_version, status.library_path, launcher),
        words,
        place,
        next(
            (each.executable for each in (process and process.process, groups[0].daemon) if each),
            "",
        ),
        frozenset(name for group in groups for name in group.programs if not name.startswith("-")),
        settings,
        len(on_host),
        max(on_host.values()),
        leaves_node=any(not group.builder.node.is_launch_node for group in groups),
        rank_program=frozenset(map(os.path.basename, ranks[0].process.argv[:2])),
        caller_settings=caller.settings,
        cpus_per_core=max(map(len, ranks[0].node.cores), default=1),
    )
    job = Job(ranks=ranks, launch=launch, size=_size(identity, ranks) if identity else 1)
    if process:
        job.launcher_id = process.process.id
        job.launcher_cpus = parse_cpus(process.process.cpus)
        if not found.clock_is_doubtful:
            job.started, job.ended = process.started, process.ended
    elif not identity:
        job.started, job.ended = ranks[0].started, ranks[0].ended
    for group in groups:
        allowed = _allowed_cpus(group.ranks, launcher, caller)
        for rank in group.ranks:
            rank.job, rank.allowed_cpus = job, allowed
            is_made_to = bool(rank.cured_at("yield", "sleep"))
            rank.yields_when_idle = (
                is_made_to
                or bool(rank.status.yields_when_idle)
                or is_set_to_yield(launch.library, rank.process.settings)
            )
    return job
