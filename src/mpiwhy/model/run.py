"""A run, its nodes, its jobs and their ranks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from mpiwhy.cpulist import parse_cpus
from mpiwhy.launchers.launch import Launch
from mpiwhy.libraries.mpi import Software
from mpiwhy.model.processes import ProcessHistory, StackSnapshot
from mpiwhy.model.thread import Thread
from mpiwhy.recording import records

Cpus = frozenset[int]


@dataclass(eq=False)
class Node:
    """One host. Its times are on its own clock; adding `shift` gives the run's."""

    host: str
    shift: float
    cpus: Cpus  # those that mpiwhy was started with
    topology: records.Topology
    samples: list[records.Sample]
    neighbours: list[records.Neighbours]
    ranks: list[Rank] = field(default_factory=list)
    other_threads: list[Thread] = field(default_factory=list)  # of launchers' daemons
    is_launch_node: bool = False
    is_closed: bool = False  # its last agent ended in good order
    network: records.Network | None = None
    sights: dict[records.ProcessId, list[StackSnapshot]] = field(default_factory=dict)
    kernel: str = ""
    round_trip: records.RoundTrip | None = None

    @cached_property
    def numa_cpus(self) -> list[Cpus]:
        return [parse_cpus(cpus) for cpus in self.topology.numa_nodes.values() if cpus]

    @cached_property
    def numa_of(self) -> dict[int, int]:
        return {cpu: n for n, cpus in self.topology.numa_nodes.items() for cpu in parse_cpus(cpus)}

    @cached_property
    def cores(self) -> list[Cpus]:
        return [parse_cpus(core) for core in self.topology.cores]

    def count_cores(self, cpus: Cpus) -> int:
        return sum(not core.isdisjoint(cpus) for core in self.cores) or len(cpus)


@dataclass(slots=True, eq=False)
class Rank:
    number: int
    node: Node
    process: records.Process  # the one that started MPI, or else the outermost
    status: records.Status
    threads: list[Thread]
    started: float
    ended: float | None
    seen_until: float
    moments: dict[str, float]
    memory: dict[int, int]  # KiB by NUMA node
    launched_cpus: str  # the mask that the launcher gave, before any wrapper
    mpi_process: ProcessHistory  # of `process`
    latest: ProcessHistory  # differs in a script that runs several MPI programs
    outermost: ProcessHistory  # the one that the launcher waits for
    first: ProcessHistory  # differs from that where a wrapper replaces itself by the program
    changes: list[records.Change]
    job: Job = field(init=False)
    yields_when_idle: bool = field(init=False)  # by its library's own word, or its settings
    allowed_cpus: Cpus = field(init=False)  # those that its job was given on this node

    @property
    def uses_mpi(self) -> bool:
        return "init_entered" in self.moments

    @property
    def is_unprobed(self) -> bool:
        """Its program could not be entered, so only /proc tells of it."""
        return bool(self.status.unprobed_program) and not self.uses_mpi

    def cured_at(self, *kinds: str) -> float:
        """When the last change of these kinds was made, if it stayed; on the node's clock."""
        last = max((c for c in self.changes if c.kind in kinds), key=lambda c: c.at, default=None)
        return last.at if last and not last.is_undo else 0.0

    def moment(self, name: str) -> float | None:
        """In the run's time."""
        return self.moments[name] + self.node.shift if name in self.moments else None


@dataclass(eq=False)
class Job:
    """One invocation of a launcher. Its times are the run's."""

    ranks: list[Rank]
    launch: Launch
    size: int | None  # as the launcher announced it
    started: float | None
    ended: float | None
    launcher_cpus: Cpus | None
    number: int = 0
    launcher_id: records.ProcessId | None = None  # jobs that are spawned share their parent's
    test: str | None = None  # that started it

    @cached_property
    def ranks_on(self) -> Counter[str]:
        return Counter(rank.node.host for rank in self.ranks)

    @cached_property
    def hosts(self) -> list[str]:
        return sorted(self.ranks_on)

    @property
    def has_a_core_for_each_rank(self) -> bool:
        rank = self.ranks[0]
        return self.launch.ranks_per_host <= rank.node.count_cores(rank.allowed_cpus)

    @cached_property
    def ranks_per_cpu(self) -> float:
        """On its most crowded node."""
        on_node = Counter(rank.node for rank in self.ranks)
        return max(on_node[rank.node] / (len(rank.allowed_cpus) or 1) for rank in self.ranks)

    @property
    def is_whole(self) -> bool:
        """Every rank was seen, from the inside."""
        is_blind = any(rank.is_unprobed for rank in self.ranks)
        return len(self.ranks) >= (self.size or 0) and not is_blind

    @cached_property
    def span(self) -> tuple[float, float]:
        first = min(rank.started + rank.node.shift for rank in self.ranks)
        last = max(rank.seen_until + rank.node.shift for rank in self.ranks)
        return min(first, self.started or first), max(last, self.ended or last)


@dataclass(eq=False)
class Unstarted:
    """A launcher that was seen to have neither a rank nor a daemon. Its times are the run's."""

    launch: Launch
    started: float
    ended: float | None
    sights: list[StackSnapshot]


@dataclass(eq=False)
class Run:
    command: list[str]
    settings: dict[str, str]  # the caller's
    exit_code: int | None
    signal: int | None
    wall_s: float
    nodes: list[Node]
    jobs: list[Job]
    launchers_nearby: list[tuple[Software, str]]
    gaps: list[records.Gap]
    start: records.Run | None
    unseen: list[Launch]  # of which no rank was seen
    files: list[records.TextFile]
    is_damaged: bool
    log: records.Log | None
    unstarted: list[Unstarted]
    stop: records.Stop | None
    interrupted_at: float | None = None  # by a stop, or by a signal to mpiwhy

    @cached_property
    def home(self) -> Node | None:
        return next((node for node in self.nodes if node.is_launch_node), None)

    @cached_property
    def seen_until(self) -> float:
        """By the launch node, whose agent sees the whole run."""
        nodes = [self.home] if self.home else self.nodes
        return max((s.at + node.shift for node in nodes for s in node.samples[-1:]), default=0.0)

    @cached_property
    def started(self) -> float:
        if self.start and self.home:
            return self.start.at + self.home.shift
        return min((job.span[0] for job in self.jobs), default=0.0)

    @property
    def is_attached(self) -> bool:
        return bool(self.start and self.start.attached)

    @property
    def has_ended(self) -> bool:
        return self.exit_code is not None or self.signal is not None


def by_job(ranks: Iterable[Rank]) -> dict[Job, list[Rank]]:
    groups: dict[Job, list[Rank]] = {}
    for rank in dict.fromkeys(ranks):
        groups.setdefault(rank.job, []).append(rank)
    return groups
