"""The node's agent: takes in ranks, samples them and the node, and appends to its file."""

import os
import resource
import time
from collections.abc import Callable, Mapping

from mpiwhy.observe import doorway, pacing, procfs
from mpiwhy.observe.census import Census
from mpiwhy.observe.events import Events
from mpiwhy.observe.neighbours import NeighbourScanner
from mpiwhy.observe.rank_record import RankRecord
from mpiwhy.observe.topology import read_topology
from mpiwhy.recording.records import Gap, Node, Sample
from mpiwhy.recording.writer import Writer

START_S = 0.5
SUSPICIOUS_CPUS = 0.1  # of queueing, and of load that is not the run's: time to look who it is


def describe_node(run_id: str) -> Node:
    system = os.uname()
    cpus = procfs.cpus(os.getpid())
    return Node(
        run_id, system.nodename, system.release, procfs.now(), time.time(), cpus, read_topology()
    )


class Agent:
    def __init__(
        self, writer: Writer, listener: doorway.Connection, env: Mapping[str, str], root: int | None
    ) -> None:
        """`root` is the command's process, on the node that has it."""
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self.events = Events()
        self.census = Census(writer.add, self.events, env)
        self._writer = writer
        self._listener = listener
        self._root = root
        self._started = procfs.now()
        self._idle: tuple[float, float] | None = None
        self.settled = False  # the job has left a CPU idle, or its start is over
        self._gaps: set[str] = set()
        self._scanner = NeighbourScanner()
        self._scan_due = self._search_due = self._sample_due = self._kept_at = 0.0
        self._totals: tuple[float, float, float] | None = None
        self.events.on_readable(listener.fileno(), self._accept)
        if not procfs.read("/proc/self/schedstat").strip(b"0 \n"):
            self._note_gap(
                "waiting for CPUs",
                "this kernel gives no /proc/PID/schedstat",
                "Run on a kernel with CONFIG_SCHED_INFO, outside sandboxes such as gVisor.",
            )

    def _note_gap(self, what: str, cause: str, remedy: str) -> None:
        if cause not in self._gaps:
            self._gaps.add(cause)
            self._writer.add(Gap(what, cause, remedy))

    def _accept(self) -> None:
        for connection, pid in doorway.accept(self._listener):
            self._await_record(connection, pid)

    def _await_record(self, connection: doorway.Connection, pid: int) -> None:
        def arrived() -> None:
            self.events.forget(connection.fileno())
            if (descriptor := doorway.receive_descriptor(connection)) is not None:
                self._take_record(descriptor, pid)
                os.close(descriptor)

        self.events.on_readable(connection.fileno(), arrived)

    def _take_record(self, descriptor: int, pid: int) -> None:
        try:
            record = RankRecord(descriptor)
        except ValueError:
            self._note_gap(
                "some ranks",
                "they loaded the probe of another version of mpiwhy",
                "Take the other libmpiwhy.so out of LD_PRELOAD.",
            )
            return
        description = record.description()
        if description.lineage and description.lineage[0].stat.pid == pid:
            self.census.admit(description, record)
            self._sample_due = min(self._sample_due, procfs.now() + pacing.sample_interval(0, 0))
        else:
            self._note_gap(
                "ranks in a container",
                "they have process ids of their own, or no /proc",
                "Run mpiwhy inside the container, or let the container share the host's pids.",
            )

    def watch(self, until: Callable[[], bool]) -> None:
        """Can be called again to go on."""
        peek_due = 0.0
        while not until():
            at = procfs.now()
            age = at - self.census.newest_at
            if at >= min(peek_due, self._sample_due):
                for watched in self.census.watched.values():
                    watched.peek(at)
                peek_due = at + pacing.peek_interval(age)
            if at >= self._sample_due:
                started = time.thread_time()
                self.sample(keep=at - self._kept_at >= pacing.keep_interval(age))
                self._sample_due = at + pacing.sample_interval(age, time.thread_time() - started)
            if self.events.wait(min(peek_due, self._sample_due) - procfs.now()):
                peek_due = min(peek_due, at + pacing.peek_interval(at - self.census.newest_at))

    def sample(self, keep: bool) -> None:
        census = self.census
        at = procfs.now()
        if self._root and at >= self._search_due:
            census.search_below(self._root)
            self._search_due = at + min(60.0, (at - census.newest_at) / 2)
        idle_ms, stolen_ms = procfs.idle_and_stolen_ms()
        overhead_s = census.sample(at) + time.process_time()
        rows = {watched.process.number: watched.rows() for watched in census.watched.values()}
        sample = Sample(at, idle_ms, stolen_ms, overhead_s, census.cgroups.throttling(), rows)
        if keep:
            self._writer.add(sample)
            self._kept_at = at
        self._look_for_neighbours(sample)
        self._settle(at, sum(idle_ms.values()) / 1000)
        for program in census.versions.collect() if self.settled else ():
            self._writer.add(program)
        self._writer.flush()

    def _settle(self, at: float, idle_s: float) -> None:
        """Work that can wait does so, as ranks that start compete with it for the CPUs."""
        since, idle_before = self._idle or (at, idle_s)
        self._idle = at, idle_s
        self.settled |= idle_s - idle_before > (at - since) / 2 or at - self._started > START_S

    def _look_for_neighbours(self, sample: Sample) -> None:
        rows = [row for each in sample.rows.values() for row in each]
        own_s = sample.overhead_s + sum(row.run_us for row in rows) / 1e6
        busy_s = sample.at * len(sample.idle_ms) - sum(sample.idle_ms.values()) / 1000
        totals = sample.at, busy_s - own_s, sum(row.queue_us for row in rows) / 1e6
        before, self._totals = self._totals, totals
        if not before or sample.at < self._scan_due:
            return
        elapsed, others_s, queue_s = (new - old for new, old in zip(totals, before, strict=True))
        if min(others_s, queue_s) > SUSPICIOUS_CPUS * elapsed:
            started = time.thread_time()
            neighbours = self._scanner.scan(self.census.own_pids())
            pause = 20 * (time.thread_time() - started)
            if neighbours:
                self._writer.add(neighbours)
                pause = max(pause, (sample.at - self.census.newest_at) / 2)
            self._scan_due = sample.at + pause

    def finish(self) -> None:
        while self.events.wait(0):
            pass
        self.sample(keep=True)
        self.census.close(procfs.now())
        for program in self.census.versions.collect(wait=True):
            self._writer.add(program)
