"""Groups the processes of one node into ranks, and the ranks by who started them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from mpiwhy.launchers import programs
from mpiwhy.launchers.identity import Identity, identify
from mpiwhy.model.build.nodes import NodeBuilder
from mpiwhy.model.processes import ProcessHistory
from mpiwhy.model.run import Node, Rank
from mpiwhy.recording import records


@dataclass(eq=False)
class LauncherProcess:
    """Its times are the run's."""

    process: records.Ancestor
    sighting: NodeBuilder

    @property
    def started(self) -> float:
        return self.process.id[1] + self.sighting.node.shift

    @property
    def ended(self) -> float | None:
        gone = self.sighting.gone.get(self.process.id)
        return gone and gone + self.sighting.node.shift


@dataclass(eq=False)
class NodeGroup:
    """The ranks that one launcher or daemon started on one node."""

    node: Node
    identity: Identity | None
    launcher: LauncherProcess | None
    daemon: records.Ancestor | None
    ancestor_ids: list[records.ProcessId]
    argv: list[str]  # of its first rank
    ranks: list[Rank] = field(default_factory=list)
    programs: set[str] = field(default_factory=set)

    @property
    def started(self) -> float:
        return min(rank.started for rank in self.ranks) + self.node.shift


def _rank(number: int, node: Node, members: list[ProcessHistory]) -> Rank:
    with_mpi = [each for each in members if "init_entered" in each.status.moments]
    unprobed = [each for each in members if each.status.unprobed_program]
    outermost = [each for each in members if each.process.id == members[0].process.id]
    mpi_process = (with_mpi or unprobed or outermost[-1:])[0]
    moments = dict(mpi_process.status.moments)
    for name in ("finalize_entered", "finalize_left") if len(with_mpi) > 1 else ():
        moments.pop(name, None)  # a script that runs several MPI programs ends with the last
        if name in with_mpi[-1].status.moments:
            moments[name] = with_mpi[-1].status.moments[name]
    ends = [each.ended for each in members if each.ended is not None]
    return Rank(
        number,
        node,
        mpi_process.process,
        mpi_process.status,
        [thread for each in members for thread in each.threads],
        min((t.born for each in members for t in each.threads), default=members[0].process.id[1]),
        max(ends) if len(ends) == len(members) else None,
        max(each.seen_until for each in members),
        moments,
        mpi_process.memory,
        members[0].process.cpus,
        mpi_process,
        (with_mpi or [mpi_process])[-1],
        outermost[-1],
        members[0],
        [change for each in members for change in each.changes],
    )


def _starters(lineage: list[records.Ancestor]) -> tuple[records.Ancestor | None, ...]:
    return tuple(
        next((each for each in lineage if test(each.executable)), None)
        for test in (programs.is_launcher, programs.is_daemon)
    )


def _outermost_id(observed: ProcessHistory) -> records.ProcessId:
    """Of the process that the launcher or its daemon started."""
    top = observed.process.id
    for ancestor in observed.ancestors:
        if programs.is_launcher_or_daemon(ancestor.executable):
            break
        top = ancestor.id
    return top


def _daemon_starters(sighting: NodeBuilder) -> set[records.ProcessId | None]:
    """Under srun, a launch agent carries a rank's variables until it has started the daemon."""
    daemons: list[records.Process | records.Ancestor] = []
    for each in sighting.observed.values():
        daemons += [each.process] if programs.is_daemon(each.process.executable) else []
        daemons += [above for above in each.ancestors if programs.is_daemon(above.executable)]
    return {each.id for each in daemons} | {each.parent for each in daemons}


def _identity_in_its_world(observed: ProcessHistory) -> Identity | None:
    """For a rank whose launcher sets no variable that we know."""
    rank, size = observed.status.world_rank, observed.status.world_size
    if rank is None or not size or size == 1 or identify(observed.process.settings, {}):
        return None
    return Identity("unknown", "", rank, size)


def parts_on(sighting: NodeBuilder, inherited: Mapping[str, str]) -> list[NodeGroup]:
    node = sighting.node
    parts: dict[object, NodeGroup] = {}
    members: dict[tuple[NodeGroup, int], list[ProcessHistory]] = {}
    outermost: dict[object, dict[records.ProcessId | None, int]] = {}
    launched: set[Identity | None] = set()
    daemon_starters = _daemon_starters(sighting)
    for each in sighting.observed.values():
        identity = identify(each.process.settings, inherited) or _identity_in_its_world(each)
        is_plumbing = programs.is_launcher_or_daemon(each.process.executable)
        may_be_a_rank = identity and each.process.id not in daemon_starters
        if is_plumbing or not (may_be_a_rank or "init_entered" in each.status.moments):
            node.other_threads += each.threads
            continue
        launcher, daemon = _starters(each.ancestors if identity else [])
        starter = launcher or daemon
        if starter:
            launched.add(identity)
        elif identity in launched and "init_entered" not in each.status.moments:
            node.other_threads += each.threads  # a child that a rank has left to init
            continue
        key: object = each.process.id
        if identity:
            # Under Hydra a spawned job has its parent's variables, and may have its daemon too.
            kind = identity[:2], identity.size, starter and starter.id
            tops = outermost.setdefault((kind, identity.rank), {})
            top = _outermost_id(each) if starter else None
            key = kind, tops.setdefault(top, len(tops))
        if key not in parts:
            process = LauncherProcess(launcher, sighting) if launcher else None
            ids = [ancestor.id for ancestor in each.ancestors if node.is_launch_node]
            parts[key] = NodeGroup(node, identity, process, daemon, ids, each.process.argv)
        parts[key].programs.update(map(os.path.basename, each.process.argv[:2]))
        members.setdefault((parts[key], identity.rank if identity else 0), []).append(each)
    for (part, number), group in members.items():
        part.ranks.append(_rank(number, node, group))
        node.ranks.append(part.ranks[-1])
    return list(parts.values())
