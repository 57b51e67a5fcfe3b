"""The calls of stuck jobs that are larger than a test can start. Each job is a function that takes a
`Process`, and makes its calls."""

from mpiwhy.probe.matching_layout import WORLD_IDENTITY
from mpiwhy.recording import records
from mpiwhy.recording.records.matching import (
    ANY,
    CHANNEL,
    CollectiveRun,
    Communicator,
    Operation,
    PendingCall,
    hash_of_tag,
)

FIRST_SITE = 10_000  # beyond those of the timings
CALLS = (
    "MPI_Allreduce",
    "MPI_Barrier",
    "MPI_Recv",
    "MPI_Irecv",
    "MPI_Isend",
    "MPI_Waitall",
    "MPI_Ibsend",
)
SITES = {call: FIRST_SITE + at for at, call in enumerate(CALLS)}
STEPS = 1000


class Process:
    """Counts as the probe does, on the world alone."""

    def __init__(self, rank, size):
        self.rank, self.size = rank, size
        self.channels, self.operations, self.pending = {}, [], []
        self.runs, self.calls, self.hash = (), 0, 0

    def count(self, peer, sends, tag, times=1):
        had_any, posted, total, hashes, _ = self.channels.get((peer, sends), (False, 0, 0, 0, 0))
        sums = total + times * tag, hashes + times * hash_of_tag(tag)
        self.channels[peer, sends] = had_any or tag == ANY, posted + times, *sums, tag
        return posted + times

    def post(self, call, peer, tag):
        kind = "send" if "send" in call else "receive"
        number = self.count(peer, kind == "send", tag)
        self.operations.append(Operation(kind, SITES[call], 0, number, peer, tag))
        return self.operations[-1]

    def collective(self, call, times=1):
        signature = SITES[call]
        self.runs += (CollectiveRun(self.calls, signature, SITES[call], -1, -1, "", ""),)
        self.hash += signature * ((self.calls + times) ** 2 - self.calls**2)
        self.calls += times

    def enter(self, call):
        self.collective(call)
        self.operations.append(Operation("collective", SITES[call], 0, self.calls - 1))
        self.wait(call)

    def wait(self, call):
        self.pending = [PendingCall(SITES[call], [*range(len(self.operations))], True, 0, True)]

    def state(self, number=0, since=1.0, history=None):
        channels = b"".join(
            CHANNEL.pack(
                0, *way, had_any, False, *(n % 2**32 for n in sums), tag, SITES["MPI_Isend"]
            )
            for way, (had_any, *sums, tag) in self.channels.items()
        )
        world = Communicator(
            WORLD_IDENTITY, self.rank, self.size, self.calls, self.hash, history, None
        )
        return records.CallState(number, since, [world], channels, self.operations, self.pending)


def _neighbours(process):
    steps = (1, -1, 32, -32, 1024, -1024) if process.size > 2048 else (1, -1)
    return [(process.rank + step) % process.size for step in steps]


def _earlier_steps(process):
    for peer in _neighbours(process):
        process.count(peer, True, 7, STEPS)
        process.count(peer, False, 7, STEPS)
    process.collective("MPI_Allreduce", STEPS)


def odd_barrier(process):
    _earlier_steps(process)
    process.enter("MPI_Barrier" if process.rank == 3 else "MPI_Allreduce")


def ring_of_receives(process):
    _earlier_steps(process)
    process.post("MPI_Recv", (process.rank + 1) % process.size, 7)
    process.wait("MPI_Recv")


def wrong_tag_in_a_halo(process):
    """Rank 3 sends another tag. Its neighbours wait for it, and the rest in a reduction."""
    _earlier_steps(process)
    for peer in _neighbours(process):
        process.post("MPI_Irecv", peer, 7)
        process.post("MPI_Isend", peer, 8 if process.rank == 3 else 7)
    if 3 in _neighbours(process):
        process.wait("MPI_Waitall")
    else:
        process.operations.clear()
        process.enter("MPI_Allreduce")


def stuck_node(calls, first_rank, size, statuses, ids, since):
    """Its records, with a stack of each rank. It marks the `statuses` as waiting."""
    frames = {}
    for line, (call, site) in enumerate(SITES.items(), 10):
        frames[site] = records.Frame("solve", "/app", f"/src/solve.c:{line}", site)
        inside = [records.Frame(name, "/lib/libmpi.so.40", "", 1) for name in ("progress", call)]
        yield records.Trace(site, (frames[site],))
        yield records.Trace(site + len(SITES), (*inside, frames[site]))
        yield records.CallSite(site, call, site, 0)
    histories = {}
    for local, status in enumerate(statuses):
        calls(process := Process(first_rank + local, size))
        site = process.pending[0].site
        status.call, status.blocked_since = CALLS[site - FIRST_SITE], since
        status.waiting = records.Waiting(status.call, since, frames[site])
        yield records.Look(ids[local], since + 2, site + len(SITES), was_asked_for=True)
        if process.runs not in histories:
            histories[process.runs] = len(histories)
            yield records.CollectiveHistory(histories[process.runs], process.runs)
        yield process.state(local, since, histories[process.runs])
        yield records.CallStateUpdate(local, since + 1, has_moved=False)
