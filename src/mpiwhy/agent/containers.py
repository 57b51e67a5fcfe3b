"""Processes that report from a container, which has files and perhaps process ids of its own."""

import os
from typing import TypeVar

from msgspec.structs import replace

from mpiwhy.agent.discovery import describe
from mpiwhy.agent.probe_memory import Description, ProbeMemory, ProcessFacts, SlotState
from mpiwhy.launchers import programs
from mpiwhy.launchers.containers import runtime_of
from mpiwhy.launchers.identity import Identity, identify
from mpiwhy.linux import procfs
from mpiwhy.linux.address_space import keep_copy, root_of

MOST_REMEMBERED = 1024  # runtimes and launchers, of which a suite may start any number
_Key = TypeVar("_Key")


class RenumberedMemory(ProbeMemory):
    """Of a container that numbers its own threads. It gives the ids that they have outside."""

    def __init__(self, descriptor: int, pid: int) -> None:
        super().__init__(descriptor)
        self._pid, self._outer_ids = pid, {self.header().pid: pid}

    def slot(self, index: int) -> SlotState:
        state, pid = super().slot(index), self._pid
        if state.tid and state.tid not in self._outer_ids:
            alive = {pid, *procfs.threads(pid)}
            known = {inner: outer for inner, outer in self._outer_ids.items() if outer in alive}
            new = {procfs.innermost_id(pid, tid): tid for tid in alive - set(known.values())}
            self._outer_ids = known | new | {0: 0}
        return replace(state, tid=self._outer_ids.get(state.tid, 0))


def _find(description: Description) -> int | None:
    """For a record that its process did not hand over itself."""
    mounts, inner = description.mount_namespace, description.lineage[0].stat.pid
    alike = (pid for pid in procfs.listing("/proc") if procfs.mount_namespace(pid) == mounts)
    return next((pid for pid in alike if procfs.innermost_id(pid, pid) == inner), None)


def _remember(
    known: dict[_Key, list[ProcessFacts]], key: _Key, lineage: list[ProcessFacts]
) -> None:
    known[key] = lineage
    if len(known) > MOST_REMEMBERED:
        del known[next(iter(known))]


class Containers:
    def __init__(self, has_the_command: bool) -> None:
        self._has_the_command = has_the_command
        self._runtimes: dict[Identity | None, list[ProcessFacts]] = {}  # the lineage of each
        # Likewise, by the name of its container's mounts and its pid in there.
        self._launchers: dict[tuple[str, int], list[ProcessFacts]] = {}

    def from_outside(
        self, memory: ProbeMemory, caller: int | None
    ) -> tuple[Description | None, ProbeMemory]:
        """A record in this node's terms; with no description if its process cannot be found.
        `caller` is the process that handed it over, if that is known."""
        description, header = memory.description(), memory.header()
        if not description.lineage:
            return None, memory
        if not root_of(header.pid, description.mount_namespace):
            if runtime_of(description.lineage[0].argv):
                _remember(self._runtimes, identify(description.env, {}), description.lineage)
            return description if caller in (None, header.sender) else None, memory
        if caller == header.sender:
            pid: int | None = header.pid
        else:
            pid = caller if caller and header.sender == header.pid else _find(description)
        if not pid or not (lineage := self._lineage(description, pid)):
            return None, memory
        if programs.is_launcher(lineage[0].executable, lineage[0].argv):
            _remember(self._launchers, (description.mount_namespace, header.pid), lineage)
        if pid != header.pid:
            inner, memory = memory, RenumberedMemory(os.dup(memory.descriptor), pid)
            inner.close()
        if header.has_wrapped_mpi:
            keep_copy(root_of(pid, description.mount_namespace), lineage[0].executable)
        return replace(description, lineage=lineage), memory

    def _above_one_that_ended(self, description: Description) -> list[ProcessFacts]:
        """Its launcher, else its runtime, else mpiwhy itself. Those in between are left out."""
        own = description.lineage[0]
        for each in description.lineage:
            if launcher := self._launchers.get((description.mount_namespace, each.stat.parent)):
                return launcher
        if runtime := self._runtimes.get(identify(description.env, {})):
            return runtime
        is_ours = self._has_the_command and programs.is_launcher(own.executable, own.argv)
        return describe(os.getpid()).lineage if is_ours else []

    def _lineage(self, description: Description, pid: int) -> list[ProcessFacts]:
        """A container may not see the processes outside it, or not which programs they run."""
        own, *above = description.lineage
        if pid == own.stat.pid:
            of_runtime = self._runtimes.get(identify(description.env, {}), [])
            known = {each.stat.id: each.executable for each in of_runtime}
            return [own, *(_completed(each, known.get(each.stat.id, "")) for each in above)]
        outside = describe(pid).lineage
        if outside and outside[0].stat.started != own.stat.started:
            return []
        if not (above := outside[1:] or self._above_one_that_ended(description)):
            return []
        return [own._replace(stat=own.stat._replace(pid=pid, parent=above[0].stat.pid)), *above]


def _completed(process: ProcessFacts, last_known: str) -> ProcessFacts:
    found = process.executable or procfs.executable(process.stat.pid) or last_known
    return process._replace(executable=found)
