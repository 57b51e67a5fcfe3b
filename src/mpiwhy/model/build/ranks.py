"""Groups the processes of one node into ranks, and the ranks by who started them."""

import os
from collections.abc import Mapping
from itertools import takewhile

from msgspec import Struct

from mpiwhy.launchers import programs
from mpiwhy.launchers.identity import Identity, identify
from mpiwhy.model.build.nodes import NodeBuilder
from mpiwhy.model.run import ProcessHistory, Rank
from mpiwhy.recording import records
from mpiwhy.schedulers.registry import is_scheduler_daemon


class LauncherProcess(Struct, eq=False):
    process: records.Ancestor
    builder: NodeBuilder

    @property
    def started(self) -> float:
        return self.process.id[1] + self.builder.clock_offset

    @property
    def ended(self) -> float | None:
        return self.builder.gone.get(self.process.id)


class NodeGroup(Struct, eq=False, kw_only=True):
    """The ranks that one launcher or daemon started on one node."""

    builder: NodeBuilder
    identity: Identity | None
    launcher: LauncherProcess | None
    daemon: records.Ancestor | None
    first: ProcessHistory
    ranks: list[Rank] = []
    programs: set[str] = set()

    @property
    def started(self) -> float:
        return min(rank.started for rank in self.ranks)


def _outermost_id(process: ProcessHistory) -> records.ProcessId:
    """Of the process that the launcher or its daemon started."""
    top = process.process.id
    for ancestor in process.ancestors:
        if programs.is_launcher_or_daemon(ancestor.executable, ancestor.argv):
            break
        top = ancestor.id
    return top


def _daemon_starters(builder: NodeBuilder) -> set[records.ProcessId | None]:
    """Under srun, a launch agent carries a rank's variables until it has started the daemon."""
    seen: list[records.Process | records.Ancestor] = []
    for each in builder.processes.values():
        seen += [each.process, *each.ancestors]
    daemons = [each for each in seen if programs.is_daemon(each.executable)]
    return {each.id for each in daemons} | {each.parent for each in daemons}


def _identity_in_its_world(process: ProcessHistory) -> Identity | None:
    """For a rank whose launcher sets no variable that we know."""
    rank, size = process.status.world_rank, process.status.world_size
    if rank is None or not size or size == 1 or identify(process.process.settings, {}):
        return None
    return Identity("unknown", "", rank, size)


def group_ranks(builder: NodeBuilder, inherited: Mapping[str, str]) -> list[NodeGroup]:
    node = builder.node
    groups: dict[object, NodeGroup] = {}
    members: dict[tuple[NodeGroup, int], list[ProcessHistory]] = {}
    outermost: dict[object, dict[records.ProcessId | None, int]] = {}
    launched: set[Identity | None] = set()
    daemon_starters = _daemon_starters(builder)
    for each in builder.processes.values():
        identity = identify(each.process.settings, inherited) or _identity_in_its_world(each)
        uses_mpi = bool(each.timestamps.init_entered)
        may_be_a_rank = uses_mpi or (identity and each.process.id not in daemon_starters)
        is_launcher = programs.is_launcher_or_daemon(each.process.executable, each.process.argv)
        if is_launcher or not may_be_a_rank:
            node.other_threads += each.threads
            continue
        above = each.ancestors if identity else []
        # What lies above a scheduler's daemon started that scheduler, not this rank.
        own = takewhile(lambda a: not is_scheduler_daemon(os.path.basename(a.executable)), above)
        launcher = next((a for a in own if programs.is_launcher(a.executable, a.argv)), None)
        daemon = next((a for a in above if programs.is_daemon(a.executable)), None)
        if starter := launcher or daemon:
            launched.add(identity)
        elif identity in launched and not uses_mpi:
            node.other_threads += each.threads  # a child that a rank has left to init
            continue
        key: object = each.process.id
        if identity:
            # Under Hydra a spawned job has its parent's variables, and may have its daemon too.
            kind = identity[:2], identity.size, starter and starter.id
            tops = outermost.setdefault((kind, identity.rank), {})
            top = _outermost_id(each) if starter else None
            key = kind, tops.setdefault(top, len(tops))
        if key not in groups:
            process = LauncherProcess(launcher, builder) if launcher else None
            groups[key] = NodeGroup(
                builder=builder, identity=identity, launcher=process, daemon=daemon, first=each
            )
        groups[key].programs.update(map(os.path.basename, each.process.argv[:2]))
        members.setdefault((groups[key], identity.rank if identity else 0), []).append(each)
    for (group, number), processes in members.items():
        group.ranks.append(rank := Rank(number, node, processes))
        node.ranks.append(rank)
    return list(groups.values())
