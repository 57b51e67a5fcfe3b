"""On which NUMA nodes a process's own memory lies."""

import re
import time
from collections import Counter

from mpiwhy.agent.collectors.base import Collector, pause_after
from mpiwhy.linux import procfs
from mpiwhy.recording.records import Memory, Sample

EARLIEST_S = 1.0  # after the newest rank's arrival
SHARE_OF_A_CPU = 0.01  # the kernel walks the page tables for each reading


def parse_numa_maps(text: bytes) -> dict[int, int]:
    """KiB by node. Files, shared memory and what was interleaved on purpose are left out."""
    kib: Counter[int] = Counter()
    for line in text.splitlines():
        if b" anon=" in line and b" file=" not in line and b" interleave" not in line:
            page = re.search(rb" kernelpagesize_kB=(\d+)", line)
            for node, pages in re.findall(rb" N(\d+)=(\d+)", line):
                kib[int(node)] += int(pages) * (int(page[1]) if page else 4)
    return dict(kib)


class NumaCollector(Collector):
    what = "where the ranks' memory lies"
    _due = 0.0

    def after_sample(self, sample: Sample) -> None:
        age_s = sample.at - self.table.newest_at
        if len(self.context.node.topology.numa_nodes) < 2:
            return
        if sample.at >= self._due and age_s > EARLIEST_S:
            started = time.thread_time()
            for process in self.table.processes.values():
                at, maps = procfs.now(), procfs.read(f"/proc/{process.pid}/numa_maps")
                self.recorder.add(Memory(process.number, at, parse_numa_maps(maps)))
            self._due = procfs.now() + max(age_s, pause_after(started, SHARE_OF_A_CPU))
