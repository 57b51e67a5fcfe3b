"""Which processes the kernel killed for lack of memory.

The kernel counts each such kill in the victim's own cgroup. A kill is laid on a process only if
that count rose, and the process was already dying when the rise was first seen.
"""

import os
import re
import signal
from dataclasses import dataclass, field

from mpiwhy.linux import procfs
from mpiwhy.linux.cgroups import Cgroups
from mpiwhy.recording.records import ProcessId

# Of cgroup v2, of v2 before Linux 5.2, and of v1. None counts the groups below.
_COUNTERS = ("memory.events.local", "memory.events", "memory.oom_control")


def _counter_in(directory: str) -> str | None:
    if os.path.exists(f"{directory}/release_agent"):  # the root of v1, where all users meet
        return None
    return next(filter(os.path.exists, (f"{directory}/{name}" for name in _COUNTERS)), None)


def _kills(counter: str) -> int:
    found = re.search(rb"^oom_kill (\d+)", procfs.read(counter), re.M)
    return int(found[1]) if found else 0


def _is_dying(process: ProcessId) -> bool:
    """SIGKILL stays pending while a process frees its memory, which can take seconds."""
    stat = procfs.stat(process[0])
    if not stat or stat.id != process or stat.state == "Z":
        return True
    pending = re.search(rb"^ShdPnd:\s*(\w+)", procfs.read(f"/proc/{process[0]}/status"), re.M)
    return not pending or bool(int(pending[1], 16) >> (signal.SIGKILL - 1) & 1)


@dataclass
class _Group:
    counter: str
    kills: int
    members: set[ProcessId] = field(default_factory=set)
    suspects: list[set[ProcessId]] = field(default_factory=list)  # for each unclaimed kill

    def count(self) -> None:
        if (new := _kills(self.counter) - self.kills) > 0:
            self.kills += new
            if dying := set(filter(_is_dying, self.members)):
                self.suspects += [dying] * min(new, len(dying))


class MemoryKills:
    def __init__(self, mountinfo: str) -> None:
        self._cgroups = Cgroups(mountinfo)
        self._groups: dict[str, _Group] = {}  # by directory
        self._directories: dict[ProcessId, str] = {}

    def watch(self, process: ProcessId, membership: str) -> None:
        self.forget(process)  # it may have been moved before an exec
        directory = self._cgroups.memory_group(membership)
        if not directory or not (counter := _counter_in(directory)):
            return
        if directory not in self._groups:
            self._groups[directory] = _Group(counter, _kills(counter))
        self._groups[directory].members.add(process)
        self._directories[process] = directory

    def count(self) -> None:
        for group in self._groups.values():
            group.count()

    def claim(self, process: ProcessId) -> bool:
        """For a process that has ended by SIGKILL. Each kill is claimed once."""
        if process not in self._directories:
            return False
        group = self._groups[self._directories[process]]
        group.count()
        if suspects := next((each for each in group.suspects if process in each), None):
            group.suspects.remove(suspects)
        return bool(suspects)

    def forget(self, process: ProcessId) -> None:
        if directory := self._directories.pop(process, None):
            self._groups[directory].members.discard(process)
            if not self._groups[directory].members:
                del self._groups[directory]
