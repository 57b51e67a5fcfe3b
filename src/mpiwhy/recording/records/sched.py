"""The scheduler's counters, of threads, CPUs and cgroups."""

from msgspec import Struct

from mpiwhy.recording.records.run import Real


class Lane(Struct, array_like=True, gc=False):
    """A thread slot: a thread, and those that replaced it with the same entry function."""

    born: Real
    name: str
    library: str  # the file that holds the entry function; empty if not known
    symbol: str
    main: bool
    client: str = ""  # a loaded library that sizes this pool by a variable of its own
    in_child: bool = False


class Lanes(Struct):
    """New thread slots of a process. Its rows follow the order in which these were declared."""

    process: int
    lanes: list[Lane]


class Row(Struct, array_like=True, gc=False):
    """A thread slot's totals so far."""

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
