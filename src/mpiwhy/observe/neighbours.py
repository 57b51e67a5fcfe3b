"""Finds which other processes use the node's CPUs."""

import heapq
from collections.abc import Container

from mpiwhy.observe import procfs
from mpiwhy.recording.records import Neighbour, Neighbours, ProcessId
from mpiwhy.runtimes.identity import identify

NAMED = 5


class NeighbourScanner:
    def __init__(self) -> None:
        self._at: float | None = None
        self._cpu_s: dict[ProcessId, float] = {}

    def scan(self, own_pids: Container[int]) -> Neighbours | None:
        """The busiest since the last scan. A parent answers for its short-lived children."""
        at, since, before = procfs.now(), self._at, self._cpu_s
        stats = [
            s for pid in procfs.listing("/proc") if pid not in own_pids and (s := procfs.stat(pid))
        ]
        self._at, self._cpu_s = at, {s.id: s.cpu_s + s.children_cpu_s for s in stats}
        if since is None:
            return None
        used = (
            (self._cpu_s[stat.id] - before.get(stat.id, 0.0), stat)
            for stat in stats
            if stat.id in before or stat.started >= since - procfs.TICK_S
        )
        busiest = [
            Neighbour(
                stat.pid,
                stat.name,
                cpu_s,
                stat.last_cpu,
                procfs.cpus(stat.pid),
                identify(procfs.environ(stat.pid), {}) is not None,
            )
            for cpu_s, stat in heapq.nlargest(NAMED, used)
            if cpu_s > 0.05 * (at - since)
        ]
        return Neighbours(since, at, busiest)
