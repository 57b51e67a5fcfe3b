"""The CPU time that is the run's but lies in no lane: launchers, drivers and ranks' children."""

from collections.abc import Iterable

from mpiwhy.agent.tracked_process import TrackedProcess
from mpiwhy.linux import procfs
from mpiwhy.recording.records import ProcessId


class OwnTime:
    def __init__(self) -> None:
        self.owns_ancestors = False  # they are all below mpiwhy, and so is whatever they reap
        self._ancestors_s: dict[ProcessId, float] = {}
        self._departed_s = self._departed_lanes_s = self._total_s = 0.0

    def rank_left(self, watched: TrackedProcess) -> None:
        self._departed_s += watched.reaped_cpu_s
        self._departed_lanes_s += sum(row.run_us for row in watched.rows()) / 1e6

    def ancestor_left(self, process: ProcessId) -> None:
        self._departed_s += self._ancestors_s.pop(process, 0.0)

    def total_s(self, ancestors: list[procfs.Stat], ranks: Iterable[TrackedProcess]) -> float:
        """The larger of two lower bounds. A suite's launchers come and go between two samples,
        and only what their driver has reaped shows them."""
        self._ancestors_s |= {stat.id: stat.cpu_s for stat in ancestors}
        as_seen_s = self._departed_s + sum(self._ancestors_s.values())
        as_reaped_s = sum(s.cpu_s + s.children_cpu_s for s in ancestors) - self._departed_lanes_s
        known_s = max(as_seen_s, as_reaped_s * self.owns_ancestors)
        self._total_s = max(self._total_s, known_s + sum(each.reaped_cpu_s for each in ranks))
        return self._total_s
