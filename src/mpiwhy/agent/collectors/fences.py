"""Records the ranks' fences, sleeps, lookups and connections, and their TCP inside the node."""

import time
from collections import Counter
from collections.abc import Callable

from msgspec import Struct

from mpiwhy.agent.backtraces import Traces
from mpiwhy.agent.probe_memory import RankRecord, RawWait, Tally
from mpiwhy.agent.tracked_process import TrackedProcess
from mpiwhy.launchers.forwarding import is_ours
from mpiwhy.linux import sock_diag
from mpiwhy.linux.address_space import AddressSpace
from mpiwhy.linux.unwinding import unwind
from mpiwhy.probe.layout import PHASES, WAIT_KINDS
from mpiwhy.recording.records import Connections, Wait, Waits, ports_that_answer

FENCE_FRAMES = 5  # enough to get past the libraries' own glue
SLEEP_FRAMES = 16
SHARE_OF_A_CPU = 0.002  # for listing sockets


def _connections(process: int, record: RankRecord, tally: Tally) -> Connections:
    opened: dict[str, dict[str, list[int]]] = {}
    links = record.links()
    for address, port, phase in dict.fromkeys(links):
        ports = opened.setdefault(PHASES[phase], {}).setdefault(sock_diag.address_text(address), [])
        ports.append(port)
    unlisted = Counter(dict(enumerate(tally.connects))) - Counter(link[2] for link in links)
    listening = sorted(set(tally.ports) - {0})
    return Connections(process, listening, opened, {PHASES[p]: n for p, n in unlisted.items()})


class Dealings:
    def __init__(self, emit: Callable[[Struct], object], traces: Traces) -> None:
        self._emit = emit
        self._traces = traces
        self._traces_of: dict[int, list[int]] = {}  # by process and wait
        self._written: dict[tuple[type, int], Struct] = {}
        self._due: dict[int, tuple[float, Tally]] = {}
        self._addresses: set[str] | None = None
        self._listeners: dict[int, TrackedProcess] = {}  # by port
        self._called: dict[int, set[int]] = {}  # by process, the ports on this node
        self._counted: dict[int, sock_diag.Socket] = {}
        self._traffic_due = 0.0

    def _trace(self, watched: TrackedProcess, record: RankRecord, raw: RawWait) -> int:
        objects = record.objects(raw.objects, watched.process.executable)
        space = AddressSpace.of_listing(watched.root, objects)
        most = FENCE_FRAMES if WAIT_KINDS[raw.kind] in ("fence", "barrier") else SLEEP_FRAMES
        frames = map(space.frame_at, unwind(raw.snapshot, space, most=most))
        return self._traces.number(tuple(frame for frame in frames if not is_ours(frame.file)))

    def _waits(self, watched: TrackedProcess, record: RankRecord, tally: Tally) -> Waits:
        waits, traces = [], self._traces_of.setdefault(watched.process.number, [])
        for index, raw in enumerate(record.waits()):
            kind = WAIT_KINDS[raw.kind]
            if index == len(traces):
                traces.append(self._trace(watched, record, raw))
            seconds = raw.total_ns / 1e9 or None
            waits.append(
                Wait(
                    kind,
                    PHASES[raw.phase],
                    raw.began_ns / 1e9,
                    seconds,
                    raw.times,
                    bool(raw.collects),
                    raw.detail,
                    traces[index],
                )
            )
        fences = {phase: n for phase, n in zip(PHASES, tally.fences, strict=True) if n}
        return Waits(watched.process.number, fences if tally.sees_fences else None, waits)

    def _write(self, watched: TrackedProcess, record: RankRecord) -> None:
        number, tally = watched.process.number, record.tally()
        if "init_entered" not in watched.status.moments:
            return
        connections = _connections(number, record, tally)
        if connections.ports and self._addresses is None:
            self._emit(network := sock_diag.describe_network())
            self._addresses = set(network.addresses)
        self._listeners |= dict.fromkeys(connections.ports, watched)
        self._called[number] = {
            listening
            for by_address in connections.opened.values()
            for address, ports in by_address.items()
            if address in (self._addresses or ())
            for port in ports
            for listening in ports_that_answer(address, port)
        } - set(connections.ports)
        for each in (self._waits(watched, record, tally), connections):
            if self._written.get((type(each), number)) != each:
                self._written[type(each), number] = each
                self._emit(each)

    def update(self, everyone: list[TrackedProcess], at: float) -> None:
        """Each process's records are renewed ever more rarely, and at its end."""
        for watched in everyone:
            if not (record := watched.record) or "init_entered" not in watched.status.moments:
                continue
            age, tally = at - watched.process.id[1], record.tally()
            due, before = self._due.get(watched.process.number, (0.0, None))
            is_running = "init_left" in watched.status.moments or age > 1
            if is_running and (at >= due + age or (at >= due and tally != before)):
                self._due[watched.process.number] = at + age / 4, tally
                self._write(watched, record)
        if at >= self._traffic_due:
            started = time.thread_time()
            self._count_traffic()
            self._traffic_due = at + (time.thread_time() - started) / SHARE_OF_A_CPU * (
                len(self._counted) > 100
            )

    def _count_traffic(self) -> None:
        ports = self._listeners.keys() & set().union(*self._called.values())
        found = sock_diag.tcp_sockets() if ports else None
        counted = {}
        for each in found or ():
            port = next((p for p in ports_that_answer(each.address, each.port) if p in ports), 0)
            if port and each.address in (self._addresses or ()):
                before = self._counted.get(each.inode, each._replace(segments=0, size=0))
                status = self._listeners[port].status
                status.local_tcp = (
                    status.local_tcp[0] + (each.segments - before.segments) % 2**32,
                    status.local_tcp[1] + each.size - before.size,
                )
                counted[each.inode] = each
        self._counted = counted

    def close(self, watched: TrackedProcess) -> None:
        number = watched.process.number
        if watched.record:
            watched.catch_up()
            self._write(watched, watched.record)
        self._listeners = {p: each for p, each in self._listeners.items() if each is not watched}
        self._due.pop(number, None)
        self._traces_of.pop(number, None)
        self._called.pop(number, None)
        for kind in (Waits, Connections):
            self._written.pop((kind, number), None)
