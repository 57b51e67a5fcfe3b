"""The scheduler's counters of one thread slot: a thread, and those that later take its place."""

from mpiwhy.agent.probe_memory import Counters
from mpiwhy.linux import procfs
from mpiwhy.recording.records import Row

ZERO: Counters = (0, 0, 0)
DOZING = 0.002  # of the time, in which it runs or waits for a CPU
QUEUEING = 0.1  # of the time, in which it waits for a CPU
LONG_SLICE_NS = 200_000
FREQUENT_SWITCHES_PER_S = 500
VERY_FREQUENT_SWITCHES_PER_S = 10_000


class ThreadSlot:
    def __init__(self, at: float, already_counted: Counters = ZERO) -> None:
        self.row = Row()
        self.tid = self.major_faults = 0
        self.live = ZERO  # of the present thread, as last read
        self.retired = ZERO  # of the threads before it
        self.read_at = at
        self.queues_with_long_slices = self.has_short_slices = False  # since the reading before
        self.switches_very_often = False
        self._already_counted = already_counted
        self._raw = b""
        self._switches = (0, 0)
        self._files: list[procfs.SmallFile] = []

    def follow(self, pid: int, tid: int) -> None:
        """Turns to the slot's next thread; 0 for none."""
        for file in self._files:
            file.close()
        names = ("schedstat", "stat", "sched") if tid else ()
        self._files = [procfs.SmallFile(f"/proc/{pid}/task/{tid}/{name}") for name in names]
        self.tid, self.live, self._raw, self._switches = tid, ZERO, b"", (0, 0)
        self.queues_with_long_slices = False

    def _schedstat(self) -> bytes:
        """Where the kernel keeps none, as in gVisor, the coarser CPU time of `stat` stands in."""
        raw = self._files[0].read()
        if raw.strip(b"0 \n") or not (stat := procfs.parse_stat(self._files[1].read())):
            return raw
        return b"%d 0 0" % (stat.cpu_s * 1e9)

    def read(self, at: float) -> bool:
        """Whether the thread has run since the last time."""
        raw = self._schedstat() if self.tid else b""
        elapsed, self.read_at = at - self.read_at, at
        self.queues_with_long_slices = self.has_short_slices = False
        if not raw or raw == self._raw:
            return False
        run, queue, slices = map(int, raw.split())
        new_slices = slices - self.live[2]
        self.switches_very_often = new_slices > VERY_FREQUENT_SWITCHES_PER_S * elapsed
        has_long_slices = run - self.live[0] > LONG_SLICE_NS * new_slices
        queues = queue - self.live[1] > QUEUEING * 1e9 * elapsed
        self.queues_with_long_slices = has_long_slices and queues
        dozes = run + queue - self.live[0] - self.live[1] < DOZING * 1e9 * elapsed
        self._raw, self.live = raw, (run, queue, slices)
        if dozes and self.row.cpus and self.row.cpu >= 0:  # where it ran matters to no rule
            return True
        if stat := self._files[1].read():
            fields = stat.rpartition(b") ")[2].split(b" ", 37)
            self.row.cpu, self.major_faults = int(fields[36]), int(fields[9])
        self.row.cpus = procfs.cpus(self.tid) or self.row.cpus
        if new_slices > FREQUENT_SWITCHES_PER_S * elapsed:
            self._read_switches()
        self.has_short_slices = not has_long_slices
        return True

    def _read_switches(self) -> None:
        if counts := procfs.parse_sched(self._files[2].read()):
            self.row.migrations += counts[0] - self._switches[0]
            self.row.sleeps += counts[1] - self._switches[1]
            self._switches = counts

    def in_own_terms(self, counters: Counters) -> Counters:
        """Microseconds and slices, less what was recorded for this thread before an exec."""
        run, queue, slices = counters
        old_run, old_queue, old_slices = self._already_counted
        return (
            max(0, run - old_run) // 1000,
            max(0, queue - old_queue) // 1000,
            max(0, slices - old_slices),
        )

    @property
    def total(self) -> Counters:
        retired, live = self.retired, self.live
        return retired[0] + live[0], retired[1] + live[1], retired[2] + live[2]

    def advance_to(self, counters: Counters) -> None:
        row = self.row
        run_us, queue_us, slices = self.in_own_terms(counters)
        if run_us >= row.run_us:
            row.run_us, row.queue_us, row.slices = run_us, queue_us, slices
