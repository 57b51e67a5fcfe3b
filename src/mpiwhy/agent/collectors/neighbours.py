"""Finds which other processes use the node's CPUs."""

import heapq
import time
from collections.abc import Container

from mpiwhy.agent.collectors.base import Collector, Context, pause_after
from mpiwhy.launchers.identity import identify
from mpiwhy.linux import procfs
from mpiwhy.recording.records import Neighbour, Neighbours, ProcessId, Sample

NAMED = 5
SUSPICIOUS_CPUS = 0.1  # both of other load, and of the ranks' waiting for a CPU
BUSY_CPUS = 0.05  # a process that uses less is not named
SHARE_OF_A_CPU = 0.05


class NeighbourCollector(Collector):
    what = "other processes on the node"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._due = 0.0
        self._totals: tuple[float, float, float] | None = None
        self._parents: dict[ProcessId, ProcessId] = {}
        self._at: float | None = None
        self._cpu_s: dict[ProcessId, float] = {}

    def on_sample(self, sample: Sample) -> None:
        """Reading all of /proc is dear, so only ranks that queue beside other load call for it."""
        rows = [row for each in sample.rows.values() for row in each]
        own_s = sample.overhead_s + sum(row.run_us for row in rows) / 1e6
        busy_s = sample.at * len(sample.idle_ms) - sum(sample.idle_ms.values()) / 1000
        totals = sample.at, busy_s - own_s, sum(row.queue_us for row in rows) / 1e6
        before, self._totals = self._totals, totals
        if not before or sample.at < self._due:
            return
        elapsed, others_s, queue_s = (new - old for new, old in zip(totals, before, strict=True))
        if min(others_s, queue_s) > SUSPICIOUS_CPUS * elapsed:
            started = time.thread_time()
            neighbours = self._scan(self.table.own_pids())
            self._due = sample.at + pause_after(started, SHARE_OF_A_CPU)
            if neighbours:
                self.recorder.add(neighbours)
                self._due = max(self._due, sample.at + (sample.at - self.table.newest_at) / 2)

    def _scan(self, own_pids: Container[int]) -> Neighbours | None:
        """The busiest since the last scan. A parent answers for its short-lived children."""
        at, since, before = procfs.now(), self._at, self._cpu_s
        others = (pid for pid in procfs.listing("/proc") if pid not in own_pids)
        stats = list(filter(None, map(procfs.stat, others)))
        self._at, self._cpu_s = at, {s.id: s.cpu_s + s.children_cpu_s for s in stats}
        ids = {stat.pid: stat.id for stat in stats}
        parents = self._parents
        self._parents = {s.id: ids[s.parent] for s in stats if s.parent in ids}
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
                pid=stat.pid,
                name=stat.name,
                cpu_s=cpu_s,
                cpu=stat.last_cpu,
                cpus=procfs.cpus(stat.pid),
                is_rank=identify(procfs.environ(stat.pid), {}) is not None,
            )
            for cpu_s, stat in heapq.nlargest(NAMED, used)
            if cpu_s > BUSY_CPUS * (at - since)
        ]
        return Neighbours(since, at, busiest)
