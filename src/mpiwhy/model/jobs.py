"""Groups processes into ranks, and ranks into jobs."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from mpiwhy.model.processes import Observed
from mpiwhy.model.run import Job, Node, Rank
from mpiwhy.numberlist import parse_cpus
from mpiwhy.recording import records
from mpiwhy.runtimes import programs
from mpiwhy.runtimes.identity import Identity, identify
from mpiwhy.runtimes.launch import Launch
from mpiwhy.runtimes.libraries import Software, identify_library


@dataclass(eq=False)
class Part:
    """The ranks that one launcher or daemon started on one node."""

    node: Node
    identity: Identity | None
    launcher: records.Ancestor | None
    daemon: records.Ancestor | None
    launcher_ended: float | None = None
    ranks: list[Rank] = field(default_factory=list)
    programs: set[str] = field(default_factory=set)


def _rank(number: int, node: Node, members: list[Observed]) -> Rank:
    with_mpi = [each for each in members if "init_entered" in each.status.moments]
    unprobed = [each for each in members if each.status.unprobed_program]
    outermost = [each for each in members if each.process.id == members[0].process.id]
    chief = (with_mpi or unprobed or outermost[-1:])[0]
    moments = dict(chief.status.moments)
    for name in ("finalize_entered", "finalize_left") if len(with_mpi) > 1 else ():
        moments.pop(name, None)  # a script that runs several MPI programs ends with the last
        if name in with_mpi[-1].status.moments:
            moments[name] = with_mpi[-1].status.moments[name]
    ends = [each.ended for each in members if each.ended is not None]
    return Rank(
        number,
        node,
        chief.process,
        chief.status,
        [thread for each in members for thread in each.threads],
        members[0].process.id[1],
        max(ends) if len(ends) == len(members) else None,
        max(each.seen_until for each in members),
        moments,
    )


def parts_on(
    node: Node,
    observed: list[Observed],
    inherited: Mapping[str, str],
    gone: Mapping[records.ProcessId, float],
) -> list[Part]:
    parts: dict[object, Part] = {}
    members: dict[tuple[Part, int], list[Observed]] = {}
    for each in observed:
        executable = each.process.executable
        identity = identify(each.process.settings, inherited)
        is_plumbing = programs.is_launcher(executable) or programs.is_daemon(executable)
        if is_plumbing or not (identity or "init_entered" in each.status.moments):
            node.other_threads += each.threads
            continue
        lineage = each.ancestors if identity else []
        launcher = next((a for a in lineage if programs.is_launcher(a.executable)), None)
        daemon = next((a for a in lineage if programs.is_daemon(a.executable)), None)
        starter = launcher or daemon
        key = (identity[:2], starter and starter.id) if identity else each.process.id
        part = parts.setdefault(key, Part(node, identity, launcher, daemon))
        part.launcher_ended = gone.get(launcher.id) if launcher else None
        part.programs.update(map(os.path.basename, each.process.argv[:2]))
        members.setdefault((part, identity.rank if identity else 0), []).append(each)
    for (part, number), group in members.items():
        part.ranks.append(_rank(number, node, group))
        node.ranks.append(part.ranks[-1])
    return list(parts.values())


def _line_in_command(
    command: list[str], launcher: records.Ancestor | None, only: bool
) -> int | None:
    """Launchers rename themselves and sites wrap them, so the arguments decide where they can."""
    arguments = launcher.argv[1:] if launcher else []
    place = len(command) - len(arguments) - 1
    if only and arguments and place >= 0 and command[place + 1 :] == arguments:
        return place
    return next(
        (at for at, word in enumerate(command) if only and programs.is_launcher(word)), None
    )


def make_job(parts: list[Part], command: list[str], only: bool, versions: Mapping[str, str]) -> Job:
    ranks = sorted((rank for part in parts for rank in part.ranks), key=lambda rank: rank.number)
    head = next((part for part in parts if part.launcher), parts[0])
    process, identity = head.launcher, head.identity
    status = next((rank.status for rank in ranks if rank.status.library_path), ranks[0].status)
    library = identify_library(status.library_version, status.library_path)
    settings = ranks[0].process.settings
    launcher = None
    if identity:
        told = programs.parse_version(versions.get(process.executable, "")) if process else None
        version = settings.get("OMPI_VERSION") if identity.launcher == "openmpi" else None
        launcher = Software(identity.launcher, version or (told[1] if told else None))
    place = _line_in_command(command, process, only) if identity else None
    launch = Launch(
        launcher,
        library,
        command[place:] if place is not None else process.argv if process else [],
        place,
        next((each.executable for each in (process, head.daemon) if each), ""),
        frozenset(name for part in parts for name in part.programs if not name.startswith("-")),
        settings,
        len({rank.node.host for rank in ranks}),
        max(Counter(rank.node.host for rank in ranks).values()),
    )
    job = Job(ranks, launch, identity.size if identity else 1, None, None, None)
    if process:
        job.started = process.id[1] + head.node.shift
        job.ended = head.launcher_ended and head.launcher_ended + head.node.shift
        job.launcher_cpus = parse_cpus(process.cpus)
    elif not identity:
        job.started = ranks[0].started + head.node.shift
        job.ended = ranks[0].ended and ranks[0].ended + head.node.shift
    for rank in ranks:
        rank.job = job
    return job
