"""Joins the records of one node's file into processes with their threads and ancestors."""

from dataclasses import dataclass, field

from mpiwhy.launchers.programs import is_daemon
from mpiwhy.libraries.thread_pools import CHILDREN, DAEMON, PROGRAM, Pool, pool_of
from mpiwhy.model.thread import Thread
from mpiwhy.recording import records
from mpiwhy.recording.reader import Stream

Frames = tuple[records.Frame, ...]


@dataclass(slots=True)
class StackSnapshot:
    """A look, with its stacks."""

    look: records.Look
    native: Frames
    python: Frames


@dataclass(slots=True, eq=False)
class ProcessHistory:
    process: records.Process
    status: records.Status
    ancestors: list[records.Ancestor]  # nearest first
    ended: float | None
    seen_until: float
    threads: list[Thread] = field(default_factory=list)
    memory: dict[int, int] = field(default_factory=dict)
    fences: dict[str, int] | None = None
    waits: list[tuple[records.Wait, Frames]] = field(default_factory=list)
    connections: records.Connections | None = None
    changes: list[records.Change] = field(default_factory=list)
    leftovers: list[records.Leftover] = field(default_factory=list)


def _pool(lane: records.Lane) -> Pool:
    if lane.main:
        return PROGRAM
    if lane.in_child and is_daemon(lane.name):
        return DAEMON
    if lane.in_child and not lane.library:
        return CHILDREN
    return pool_of(lane.library, lane.symbol, lane.client)


def _lineage(
    parent: records.ProcessId | None, known: dict[records.ProcessId, records.Ancestor]
) -> list[records.Ancestor]:
    lineage: list[records.Ancestor] = []
    while parent in known and len(lineage) < len(known):
        lineage.append(known[parent])
        parent = lineage[-1].parent
    return lineage


def _add_readings(observed: dict[int, ProcessHistory], stream: Stream) -> None:
    readings = [(s.at, n, rows) for s in stream.all(records.Sample) for n, rows in s.rows.items()]
    readings += [(c.at, c.process, c.rows) for c in stream.all(records.Checkpoint)]
    finals = {final.process: final for final in stream.all(records.Final)}
    readings = [r for r in readings if r[1] not in finals or r[0] < finals[r[1]].at]
    readings += [(final.at, final.process, final.rows) for final in finals.values()]
    for at, number, rows in sorted(readings, key=lambda reading: reading[0]):
        if each := observed.get(number):
            each.seen_until = max(each.seen_until, at)
            for thread, row in zip(each.threads, rows, strict=False):
                if at > thread.born:
                    thread.times.append(at)
                    thread.rows.append(row)


def _traces(stream: Stream) -> dict[int | None, Frames]:
    return {trace.number: trace.frames for trace in stream.all(records.Trace)}


def sights_in(stream: Stream) -> list[StackSnapshot]:
    traces = _traces(stream)
    looks = stream.all(records.Look)
    return [
        StackSnapshot(look, traces.get(look.native, ()), traces.get(look.python, ()))
        for look in looks
    ]


def ends_in(stream: Stream) -> dict[records.ProcessId, float]:
    """When each process was first seen to have gone."""
    return {each.id: each.at for each in reversed(stream.all(records.Gone))}


def _add_dealings(observed: dict[int, ProcessHistory], stream: Stream) -> None:
    traces = _traces(stream)
    for number, waits in {each.process: each for each in stream.all(records.Waits)}.items():
        if each := observed.get(number):
            each.fences = waits.fences
            each.waits = [(wait, traces.get(wait.trace, ())) for wait in waits.waits]
    for connections in stream.all(records.Connections):
        if each := observed.get(connections.process):
            each.connections = connections
    for change in stream.all(records.Change):
        for number in change.processes:
            if each := observed.get(number):
                each.changes.append(change)
    for leftover in stream.all(records.Leftover):
        if each := observed.get(leftover.process):
            each.leftovers.append(leftover)


def observed_processes(stream: Stream) -> list[ProcessHistory]:
    ancestors = {each.id: each for each in stream.all(records.Ancestor)}
    statuses = {each.process: each for each in stream.all(records.Status)}
    gone = ends_in(stream)
    observed = {}
    for process in stream.all(records.Process):
        status = statuses.get(process.number) or records.Status(process.number, {})
        ended = status.moments.get("exited", gone.get(process.id))
        lineage = _lineage(process.parent, ancestors)
        observed[process.number] = ProcessHistory(process, status, lineage, ended, process.id[1])
    for lanes in stream.all(records.Lanes):
        if lanes.process in observed:
            observed[lanes.process].threads += [
                Thread(_pool(lane), lane.main, lane.born) for lane in lanes.lanes
            ]
    for memory in stream.all(records.Memory):
        if memory.process in observed and memory.kib_by_numa_node:
            observed[memory.process].memory = memory.kib_by_numa_node
    _add_readings(observed, stream)
    _add_dealings(observed, stream)
    return list(observed.values())
