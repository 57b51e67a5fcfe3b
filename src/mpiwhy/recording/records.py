"""The records of a recording: raw facts, never conclusions.

Times are seconds on the boot clock of the node that wrote them, and counters only grow.
Sets of CPUs are kernel lists such as `0-3,8`. A field added later needs a default.
"""

from typing import Annotated

from msgspec import Meta, Struct

# Checked only as a record is decoded. It keeps out NaN, and times so large that seconds vanish.
Real = Annotated[float, Meta(ge=-1e11, le=1e11)]
ProcessId = tuple[int, Real]  # pid and start time, since pids recur


class Run(Struct):
    """The command that mpiwhy was given. Only the launch node writes it."""

    version: str
    argv: list[str]
    cwd: str
    settings: dict[str, str]
    at: Real
    pid: int
    argv_started: list[str] | None = None  # if mpiwhy added flags to forward the probe
    file_systems: dict[str, str] = {}  # of the recording and the probe
    attached: bool = False
    hang_after_s: float = 60.0  # 0: never call it a hang


class RunEnd(Struct):
    at: Real
    exit_code: int | None
    signal: int | None
    interrupted_at: Real | None = None  # when mpiwhy was sent a signal that then ended the command


class Stop(Struct):
    """mpiwhy began to stop the command, as it was asked to."""

    at: Real
    reason: str  # "timeout" or "hang"


class Topology(Struct):
    cores: list[str]
    packages: list[str]
    numa_nodes: dict[int, str]
    caches: dict[int, list[str]] = {}  # by level, from 2


class Node(Struct):
    """The first record of every file."""

    run_id: str
    host: str
    kernel: str
    at: Real
    wall_clock: Real  # Unix time at `at`
    cpus: str  # the mask that mpiwhy was started with
    topology: Topology


class Ancestor(Struct):
    """A process above a rank: a launcher, its daemon, a shell."""

    id: ProcessId
    parent: ProcessId | None
    executable: str
    argv: list[str]
    cpus: str


class Process(Struct):
    """A process that started MPI or carries a rank variable. An exec starts a new one."""

    number: int
    id: ProcessId
    parent: ProcessId | None
    executable: str
    argv: list[str]
    cpus: str  # its mask when it was loaded
    cpuset: str | None  # what its cgroup allows
    quotas: list[str]  # the cgroups above it that limit CPU time
    settings: dict[str, str]
    probed: bool


class Frame(Struct, array_like=True, frozen=True):
    function: str  # each of these is empty if it is not known
    file: str  # the program or the library
    source: str = ""  # file and line
    offset: int = 0


class Trace(Struct):
    """Frames, innermost first. Stored once, and named by number in the same file."""

    number: int
    frames: tuple[Frame, ...]


class Waiting(Struct, array_like=True):
    """Since then it finished no MPI call, computed nothing outside one, and moved no data."""

    call: str
    since: Real
    site: Frame


class Status(Struct, omit_defaults=True):
    """What a process has reached. A later one replaces an earlier one."""

    process: int
    moments: dict[str, Real]
    library_path: str = ""
    library_version: str = ""
    world_rank: int | None = None
    world_size: int | None = None
    yields_when_idle: bool | None = None
    ms_in_call: dict[str, int] = {}  # without yields and sleeps
    threads_untracked: int = 0
    unprobed_program: str | None = None  # it ran a program that the probe cannot enter
    call: str = ""  # in flight at the last look, or at its death
    waiting: Waiting | None = None
    exit_status: int | None = None
    exit_signal: int | None = None
    out_of_memory: bool = False
    has_joined: bool = False  # it spawned a job, or connected to one
    is_stopped: bool = False  # by a signal or a debugger
    local_tcp: tuple[int, int] = (0, 0)  # segments and bytes, on what its node's ranks opened to it


class Lane(Struct, array_like=True, gc=False):
    """A thread, and those that replaced it with the same entry function."""

    born: Real
    name: str
    library: str  # the file that holds the entry function; empty if not known
    symbol: str
    main: bool
    client: str = ""  # a loaded library that sizes this pool by a variable of its own
    in_child: bool = False


class Lanes(Struct):
    """New lanes of a process. Its rows follow the order in which lanes were declared."""

    process: int
    lanes: list[Lane]


class Row(Struct, array_like=True, gc=False):
    """A lane's totals so far."""

    run_us: int = 0
    queue_us: int = 0  # runnable, but waiting for a CPU
    slices: int = 0
    migrations: int = 0  # this and the next are read only for threads that switch often
    sleeps: int = 0  # voluntary switches
    calls: int = 0
    empty_polls: int = 0
    yields: int = 0  # sleeps count too
    watched_ms: int = 0  # sampled wall time, of which:
    waiting_ms: int = 0  # in a call that waits or polls
    polling_ms: int = 0  # between an empty poll and the next call
    unyielding_ms: int = 0  # of `waiting_ms`: in a call in which the process has never yielded
    resting_ms: int = 0  # in a yield or a sleep, and then in none of the above
    code_samples: int = 0  # instruction addresses outside MPI, of which:
    spin_samples: int = 0  # in a spin loop
    mpi_samples: int = 0  # instruction addresses inside MPI
    cpu: int = -1
    cpus: str = ""


class Throttling(Struct, array_like=True):
    quota_cpus: Real
    periods: int
    throttled_periods: int
    period_s: Real


class Sample(Struct):
    at: Real
    idle_ms: dict[int, int]  # by CPU
    stolen_ms: dict[int, int]
    overhead_s: Real  # CPU time of mpiwhy, the launchers and the ranks' reaped children
    throttling: dict[str, Throttling]
    rows: dict[int, list[Row]]  # by process


class Checkpoint(Struct):
    """Counters that the probe took at a phase boundary."""

    process: int
    at: Real
    rows: list[Row]


class Final(Checkpoint):
    """A process's last totals."""


class Gone(Struct):
    id: ProcessId
    at: Real


class Neighbour(Struct):
    pid: int
    name: str
    cpu_s: Real
    cpu: int
    cpus: str
    is_rank: bool


class Neighbours(Struct):
    """The busiest other processes between two times."""

    since: Real
    at: Real
    processes: list[Neighbour]


class Program(Struct):
    """A launcher that was used, or that lies near the MPI library, and its `--version`."""

    path: str
    command: str  # the shortest way to name it
    version_text: str


class Closed(Struct):
    """The agent ended in good order."""

    at: Real


class Memory(Struct):
    process: int
    at: Real
    kib_by_numa_node: dict[int, int]


class TextFile(Struct):
    """A host file or a parameter file, without its comments."""

    role: str
    name: str
    text: str


class Gap(Struct):
    """Something that the agent could not see."""

    what: str
    cause: str
    remedy: str


class Wait(Struct, array_like=True, gc=False):
    """A PMIx fence or PMI barrier, or all the sleeps or name lookups of one place in one phase."""

    kind: str
    phase: str
    at: Real
    seconds: Real | None  # None until it completes
    count: int
    collects: bool
    detail: str  # the name that was looked up
    trace: int


class Waits(Struct):
    """A later one replaces an earlier one."""

    process: int
    fences: dict[str, int] | None  # by phase; None if they cannot be seen
    waits: list[Wait]


class Connections(Struct):
    """A process's TCP sockets. A later one replaces an earlier one."""

    process: int
    ports: list[int]  # on which it listened; 65,536 is added to those of IPv6
    opened: dict[str, dict[str, list[int]]]  # by phase and address, the ports
    unlisted: dict[str, int]  # by phase, those for which the probe had no room


def ports_that_answer(address: str, port: int) -> tuple[int, ...]:
    """As `Connections.ports` has them. A socket for IPv6 can take IPv4's calls too."""
    return (port + 65536,) if ":" in address else (port, port + 65536)


class Network(Struct):
    addresses: list[str]
    fabrics: list[str]  # devices that carry messages without sockets


class Look(Struct, omit_defaults=True):
    """At a process that takes long."""

    id: ProcessId
    at: Real
    native: int | None = None  # traces
    python: int | None = None
    obstacle: str = ""  # why a stack is missing
    unanswered: list[str] = []  # connections that it, or a launcher's child, still tries to open
    is_connected: bool | None = None  # a launcher: whether any daemon or rank has called back


class Leftover(Struct):
    """A process that outlived its rank and still has the launcher's pipes."""

    process: int  # the rank's
    id: ProcessId
    argv: list[str]


class Change(Struct, omit_defaults=True):
    """Something that --cure or --idle did to processes of this node."""

    kind: str  # yield, sleep, pool-sleep, spread or pair; pool-size was written by 0.1.0
    at: Real
    processes: list[int]
    is_undo: bool = False
    amount: int = 0  # nanoseconds of sleep, threads in a pool, or busy threads of a rank
    cpus_before: list[str] = []  # by process
    cpus_after: list[str] = []
    # A yield that reaches only polling loops; a size that no pool was seen to take.
    is_partial: bool = False
    settings: dict[str, str] = {}  # that would have had the same effect


class Message(Struct):
    """Lines of a log that differ only in rank, host, pid, address or time."""

    example: str
    count: int
    by_rank: dict[int, int] = {}  # as far as the lines name their rank
    hosts: list[str] = []


class Log(Struct):
    """The job's output, folded. A later one replaces an earlier one."""

    source: str
    lines: int
    size: int  # in bytes
    messages: list[Message]  # the most frequent
    is_whole: bool = True


class Named(Struct):
    """A rank or a launcher whose variables name the test that started it."""

    id: ProcessId
    name: str
    is_inferred: bool = False  # instead from its command, which CTest's files give to one test


class CtestEntry(Struct):
    """From CTest's log, to which it was added between `since` and `at`, as the test ended."""

    ctest: ProcessId
    name: str
    command: str
    seconds: Real
    since: Real
    at: Real


class RoundTrip(Struct):
    """Between two threads that do no work, timed on CPUs that a rank's threads had used."""

    together_us: Annotated[float, Meta(ge=0.001, le=1e6)]
    apart_us: Annotated[float, Meta(ge=0.001, le=1e6)]


class Examination(Struct):
    """Before a stop: what could still release a process that waits."""

    id: ProcessId
    turn: int  # counts the watchdog's requests
    doubt: str  # completes "rank 3 ..."; empty if nothing could


# A record's kind is its position here, so new kinds go at the end.
KINDS: tuple[type[Struct], ...] = (
    Node,
    Run,
    RunEnd,
    Ancestor,
    Process,
    Status,
    Lanes,
    Sample,
    Checkpoint,
    Final,
    Gone,
    Neighbours,
    Program,
    Gap,
    Closed,
    Memory,
    TextFile,
    Log,
    Stop,
    Trace,
    Waits,
    Connections,
    Network,
    Look,
    Leftover,
    Change,
    Named,
    CtestEntry,
    RoundTrip,
    Examination,
)
