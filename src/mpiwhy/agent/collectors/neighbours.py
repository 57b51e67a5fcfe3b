"""Finds which other processes use the node's CPUs."""

import heapq
import time
from collections.abc import Callable, Container

from mpiwhy.launchers.identity import identify
from mpiwhy.linux import procfs
from mpiwhy.recording.records import Neighbour, Neighbours, ProcessId, Sample

NAMED = 5
SUSPICIOUS_CPUS = 0.1


class NeighbourScanner:
    def __init__(self) -> None:
        self._due = 0.0
        self._totals: tuple[float, float, float] | None = None
        self._parents: dict[ProcessId, ProcessId] = {}
        self._at: float | None = None
        self._cpu_s: dict[ProcessId, float] = {}

    def scan_if_suspicious(
        self, sample: Sample, age_s: float, own_pids: Callable[[], Container[int]]
    ) -> Neighbours | None:
        """Reading all of /proc is dear, so only ranks that queue beside other load call for it."""
        rows = [row for each in sample.rows.values() for row in each]
        own_s = sample.overhead_s + sum(row.run_us for row in rows) / 1e6
        busy_s = sample.at * len(sample.idle_ms) - sum(sample.idle_ms.values()) / 1000
        totals = sample.at, busy_s - own_s, sum(row.queue_us for row in rows) / 1e6
        before, self._totals = self._totals, totals
        if not before or sample.at < self._due:
            return None
        elapsed, others_s, queue_s = (new - old for new, old in zip(totals, before, strict=True))
        if min(others_s, queue_s) <= SUSPICIOUS_CPUS * elapsed:
            return None
        started = time.thread_time()
        neighbours = self._scan(own_pids())
        self._due = sample.at + max(
            20 * (time.thread_time() - started), age_s / 2 if neighbours else 0
        )
        return neighbours

    def _scan(self, own_pids: Container[int]) -> Neighbours | None:
        """The busiest since the last scan. A parent answers for its short-lived children."""
        at, since, before = procfs.now(), self._at, self._cpu_s
        stats = [
            s for pid in procfs.listing("/proc") if pid not in own_pids and (s := procfs.stat(pid))
        ]
        self._at, self._cpu_s = at, {s.id: s.cpu_s + s.children_cpu_s for s in stats}
        ids = {stat.pid: stat.id for stat in stats}
        parents, self._parents = (
            self._parents,
            {s.id: ids[s.parent] for s in stats if s.parent in ids},
        )
        if since is None:
            return None
        # A child's whole time goes to its parent when it is reaped, and part of that is old.
        for child in before.keys() - self._cpu_s.keys():
            if (parent := parents.get(child)) and parent in before:
                before[parent] += before[child]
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
