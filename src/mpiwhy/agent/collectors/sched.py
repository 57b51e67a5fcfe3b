"""The scheduler's counters of the node: idle CPUs, and the throttling of cgroups.

Those of the threads are read by the tracked processes themselves, since most facts build on them.
"""

from mpiwhy.agent.collectors.base import Collector, Context
from mpiwhy.linux import procfs
from mpiwhy.recording.records import Gap, Sample

_NO_SCHEDSTAT = Gap(
    "waiting for CPUs",
    "this kernel does not count how long a thread waits for a CPU (/proc/PID/schedstat)",
    "Run on a kernel that was built with CONFIG_SCHED_INFO, and outside sandboxes such as gVisor.",
)
_NO_IDLE_TIMES = Gap(
    "idle CPUs and other load",
    "/proc/stat, which tells how busy each CPU is, cannot be read",
    "Run outside the container or sandbox that hides that file.",
)


class SchedCollector(Collector):
    what = "idle CPUs and CPU quotas"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        if not procfs.read("/proc/self/schedstat").strip(b"0 \n"):
            self.recorder.add_gap(_NO_SCHEDSTAT)

    def before_sample(self, sample: Sample) -> None:
        sample.idle_ms, sample.stolen_ms = procfs.idle_and_stolen_ms()
        if not sample.idle_ms:
            self.recorder.add_gap(_NO_IDLE_TIMES)

    def on_sample(self, sample: Sample) -> None:
        sample.throttling = self.table.cgroups.throttling()
