"""The most memory that each process held, and whether the kernel ran short of it."""

import re
from typing import NamedTuple

from mpiwhy.agent.collectors.base import Collector, Context
from mpiwhy.agent.probe_memory import Description
from mpiwhy.agent.timing.timers import shared_in
from mpiwhy.agent.tracked_process import TrackedProcess
from mpiwhy.linux import procfs
from mpiwhy.recording.records import Ancestor, MemoryPressure, Sample

FIRST_S, GROWTH = 1.0, 0.5  # a record is renewed once its age has grown by that share
AGAIN_S = 0.05  # ranks that leave together share one reading


class Counts(NamedTuple):
    refaults: int | None
    shortages: int
    stalled_us: int
    peak_bytes: int | None


def _sum(text: bytes, name: bytes) -> int | None:
    found = re.findall(rb"^(?:%s):? +(\d+)" % name, text, re.M)
    return sum(map(int, found)) if found else None


def counts_of(group: str) -> Counts | None:
    """Of a cgroup of v1 or v2, or with no name of the node. None if it has gone."""
    stat = procfs.read(f"{group}/memory.stat" if group else "/proc/vmstat")
    refaults = _sum(stat, rb"total_workingset_refault\w*")  # under v1, with the groups below
    refaults = _sum(stat, rb"workingset_refault\w*") if refaults is None else refaults
    if not group:
        return Counts(refaults, _sum(stat, rb"allocstall\w*|pageoutrun") or 0, 0, None)

    def read(*names: str) -> bytes:
        return b"".join(procfs.read(f"{group}/memory.{name}") for name in names).strip()

    shortages = _sum(read("events"), b"high|max") or int(read("failcnt") or 0)
    stalled = re.match(rb"some .*total=(\d+)", read("pressure"))
    peak = int(read("peak", "max_usage_in_bytes") or 0) or None
    return Counts(refaults, shortages, int(stalled[1]) if stalled else 0, peak) if stat else None


class _Group:
    def __init__(self, directory: str, limit_bytes: int) -> None:
        self.directory, self.limit_bytes = directory, limit_bytes
        self.began = self.read_at = procfs.now()
        self.first = counts_of(directory)
        self.processes: list[int] = []
        self.present: set[TrackedProcess] = set()

    def record(self) -> MemoryPressure:
        self.read_at = procfs.now()
        found = MemoryPressure(
            processes=list(self.processes),
            is_cgroup=bool(self.directory),
            limit_bytes=self.limit_bytes,
        )
        if (first := self.first) and (now := counts_of(self.directory)):
            if now.refaults is not None:
                found.refaults = max(0, now.refaults - (first.refaults or 0))
            found.shortages = max(0, now.shortages - first.shortages)
            found.stalled_s = max(0, now.stalled_us - first.stalled_us) / 1e6
            found.peak_bytes = now.peak_bytes
        return found


class MemoryPressureCollector(Collector):
    what = "the ranks' memory"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._node_bytes = 1024 * (_sum(procfs.read("/proc/meminfo"), b"MemTotal") or 0)
        self._groups: dict[str, _Group] = {}  # by the text of /proc/PID/cgroup
        self._group_of: dict[TrackedProcess, str] = {}

    def on_arrival(self, description: Description, ancestors: list[Ancestor]) -> None:
        if not (process := self.table.find(description.lineage[0].stat.id)):
            return
        if (membership := description.cgroups) not in self._groups:
            limit = self.table.cgroups.tightest_memory_limit(membership)
            limit_bytes, directory = min(limit or (self._node_bytes, ""), (self._node_bytes, ""))
            same = (each for each in self._groups.values() if each.directory == directory)
            self._groups[membership] = next(same, None) or _Group(directory, limit_bytes)
        self._group_of[process] = membership
        self._groups[membership].processes.append(process.number)
        self._groups[membership].present.add(process)

    def _note_peak(self, process: TrackedProcess, kib: int) -> None:
        if 1024 * kib > (process.status.peak_memory_bytes or 0):
            process.status.peak_memory_bytes = 1024 * kib

    def on_sample(self, sample: Sample) -> None:
        for process in self._group_of:
            self._note_peak(
                process, int(procfs.status_field(process.pid, process.pid, b"VmHWM") or 0)
            )
        for group in set(self._groups.values()):
            if sample.at - group.read_at >= max(FIRST_S, GROWTH * (sample.at - group.began)):
                self._store(group)

    def _store(self, group: _Group) -> None:
        """Not over an earlier record, if a scheduler has removed the cgroup since."""
        record = group.record()
        if (
            record.peak_bytes
            or record.refaults is not None
            or group.read_at - group.began < FIRST_S
        ):
            self.recorder.add(record)

    def on_last_read(self, process: TrackedProcess, at: float) -> None:
        if process.memory:
            self._note_peak(process, shared_in(process.memory).peak_kib)
        if (membership := self._group_of.pop(process, None)) is None:
            return
        group = self._groups[membership]
        group.present.discard(process)
        if process.status.out_of_memory or not group.present or at - group.read_at >= AGAIN_S:
            self._store(group)
        if not group.present:
            self._groups = {text: each for text, each in self._groups.items() if each is not group}
