"""The node's agent: samples the ranks and the node, and appends to its file."""

import os
import resource
import time
from collections.abc import Callable, Mapping

from mpiwhy import debug
from mpiwhy.agent import pacing, socket
from mpiwhy.agent.collectors.neighbours import NeighbourScanner
from mpiwhy.agent.collectors.numa import memory_by_node
from mpiwhy.agent.collectors.orphans import Leftovers
from mpiwhy.agent.collectors.stack_snapshots import STACKS, Looks
from mpiwhy.agent.collectors.tests import Naming
from mpiwhy.agent.collectors.wakeups import cpus_of_a_pair_apart, time_round_trip
from mpiwhy.agent.events import Events
from mpiwhy.agent.isolation import gap_for
from mpiwhy.agent.process_table import LAUNCHER_FACTS, ProcessTable
from mpiwhy.agent.server import Reception
from mpiwhy.linux import procfs
from mpiwhy.linux.sysfs import read_topology
from mpiwhy.recording.records import Gap, Memory, Node, Sample
from mpiwhy.recording.writer import Writer

START_S = 0.5
SHARE_S = 20.0
_HAND_OFFS = "the time of a hand-off between threads"
_NO_SCHEDSTAT = Gap(
    "waiting for CPUs",
    "this kernel gives no /proc/PID/schedstat",
    "Run on a kernel with CONFIG_SCHED_INFO, outside sandboxes such as gVisor.",
)
_NO_IDLE_TIMES = Gap(
    "idle CPUs and other load",
    "/proc/stat cannot be read",
    "Run where /proc shows it, outside sandboxes that mask it.",
)


def describe_node(run_id: str, pid: int = 0) -> Node:
    """`pid` is the process whose mask the job was given; this one by default."""
    system = os.uname()
    cpus = procfs.cpus(pid)
    return Node(
        run_id, system.nodename, system.release, procfs.now(), time.time(), cpus, read_topology()
    )


def note_failure(writer: Writer, error: Exception) -> None:
    writer.add(gap_for(f"the rest of the run on {writer.node.host}", error))


class Agent:
    def __init__(
        self,
        writer: Writer,
        listener: socket.Connection | None,
        env: Mapping[str, str],
        root: int | None,
        takes_stacks: bool = False,
    ) -> None:
        """`root` is the command's process, on the node that has it."""
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self.events = Events()
        self.census = ProcessTable(writer.add, self.events, env)
        self.census.naming = Naming(writer.add, env) if root else None
        self.census.own_time.owns_ancestors = bool(root and listener)
        self.reception = Reception(listener, self.census, self.events, self.note, writer.flush)
        self.looks = Looks(self.census, writer.add, takes_stacks)
        self._leftovers = Leftovers(self.census, writer.add, writer.node.run_id)
        self.settled = False  # the job has left a CPU idle, or its start is over
        self.on_sample: Callable[[Sample], None] | None = None
        self.is_eager = False
        self.writer = writer
        self._root = root
        self._run_id = writer.node.run_id if listener else ""
        debug.note(f"the agent has started, and writes {writer.path}")
        self._gaps: list[Gap] = []
        self._started = procfs.now()
        self._cpu_count = os.cpu_count() or 1
        self._scanner = NeighbourScanner()
        self._has_numa = len(writer.node.topology.numa_nodes) > 1
        self._peeked_at = self._sampled_at = self._kept_at = self._sample_cost_s = 0.0
        self._search_due = self._memory_due = self._published_at = self._shared_at = 0.0
        self._sample_bytes = 0
        self._pair_cpus: set[int] = set()
        if not procfs.read("/proc/self/schedstat").strip(b"0 \n"):
            self.note(_NO_SCHEDSTAT)

    def note(self, gap: Gap) -> None:
        if gap not in self._gaps:
            debug.note(f"not observed: {gap.what}, as {gap.cause}")
            self._gaps.append(gap)
            self.writer.add(gap)

    def ranks_are_leaving(self) -> bool:
        return not (self.census.staying() or self.reception.callers or self.events.wait(0))

    def watch(self, until: Callable[[], bool]) -> None:
        """Can be called again to go on."""
        while not until():
            at = procfs.now()
            age = at - self.census.newest_at
            peek_due = self._peeked_at + pacing.peek_interval(age, self.census.is_between_runs)
            sample_due = self._sampled_at + pacing.sample_interval(
                age, self._sample_cost_s, self.is_eager
            )
            sample_due = at if self.looks.wants_attention else sample_due
            if at < min(peek_due, sample_due):
                self.events.wait(min(peek_due, sample_due) - at + 0.002)
            else:
                self._peeked_at = at
                for watched in self.census.watched.values():
                    watched.peek(at)
                if at >= sample_due:
                    pause = pacing.keep_interval(age, at - self._started, self._sample_bytes)
                    self.sample(keep=at - self._kept_at >= pause)
                self._settle(at)
            self.reception.attend(wants_standbys=self._root is None)

    def sample(self, keep: bool) -> None:
        census, isolated, started = self.census, self.census.isolated, time.thread_time()
        self.events.wait(0)  # in the order in which processes ended
        self._sampled_at = at = procfs.now()
        age = at - census.newest_at
        if self._root and at >= self._search_due:
            with isolated("launchers, and ranks without the probe"):
                census.search_below(self._root, self._run_id)
            self._search_due = at + (min(60.0, age / 2) if census.watched else 0.0)
        idle_ms, stolen_ms = procfs.idle_and_stolen_ms()
        if not idle_ms:
            self.note(_NO_IDLE_TIMES)
        overhead_s = census.sample(at) + time.process_time()
        rows = {watched.process.number: watched.rows() for watched in census.watched.values()}
        sample = Sample(at, idle_ms, stolen_ms, overhead_s, {}, rows)
        with isolated("CPU quotas"):
            sample.throttling = census.cgroups.throttling()
        if not self._pair_cpus:
            with isolated(_HAND_OFFS):
                self._pair_cpus = cpus_of_a_pair_apart(rows.values(), self.writer.node.topology)
        if keep:
            self._sample_bytes = self.writer.add(sample)
            self._kept_at = at
        with isolated("other processes on the node"):
            if neighbours := self._scanner.scan_if_suspicious(sample, age, census.own_pids):
                self.writer.add(neighbours)
        if self.settled:
            self._collect_versions()
        with isolated(STACKS):
            self.looks.attend(at)
        self._search_leftovers(at)
        self.writer.flush()
        if age > 1 or at > max(self._published_at, self._started) + 2:
            self._publish(sample)
        self._sample_cost_s = time.thread_time() - started
        if self.on_sample:
            self.on_sample(sample)
        if self._has_numa and at >= self._memory_due and age > 1:
            with isolated("where the ranks' memory lies"):
                self._read_memory(age)

    def _search_leftovers(self, at: float) -> None:
        with self.census.isolated("processes that outlive their rank"):
            self._leftovers.search(at)

    def _publish(self, sample: Sample) -> None:
        statuses = [watched.current_status() for watched in self.census.watched.values()]
        self.writer.publish([sample, *statuses, *self.looks.at_idle_launchers])
        self._published_at = sample.at
        if sample.at > self._shared_at + SHARE_S or any(status.waiting for status in statuses):
            self._shared_at = sample.at
            self.writer.share()

    def _read_memory(self, age: float) -> None:
        started = time.thread_time()
        for watched in self.census.watched.values():
            self.writer.add(
                Memory(watched.process.number, procfs.now(), memory_by_node(watched.pid))
            )
        self._memory_due = procfs.now() + max(age, 100 * (time.thread_time() - started))

    def _settle(self, at: float) -> None:
        """Work that can wait does so, as ranks that start compete with it for the CPUs."""
        if not self.settled:
            self.settled = at - self._started > START_S or procfs.runnable() <= self._cpu_count
            if self.settled:
                self._collect_versions()

    def _collect_versions(self, wait: bool = False) -> None:
        with self.census.isolated(LAUNCHER_FACTS):
            for program in self.census.versions.collect(wait):
                self.writer.add(program)

    def finish(self) -> None:
        while self.events.wait(0):
            pass
        self.sample(keep=True)
        may_time = self._pair_cpus and not self.census.staying()
        self.census.close(procfs.now())
        if self._root is None:  # it will not be there to see how long the daemon stays
            self._search_leftovers(float("inf"))
        self.reception.attend(wants_standbys=self._root is None)
        self._collect_versions(wait=True)
        with self.census.isolated(_HAND_OFFS):
            if may_time and (round_trip := time_round_trip(*self._pair_cpus)):
                self.writer.add(round_trip)
        debug.note("the agent has finished")
