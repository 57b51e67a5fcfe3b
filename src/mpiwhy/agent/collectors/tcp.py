"""The ranks' TCP connections, and how much they send over those that stay inside the node."""

import time
from collections import Counter

from msgspec.structs import replace

from mpiwhy.agent.collectors.base import Context, ProbeCollector, pause_after
from mpiwhy.agent.probe_memory import ProbeMemory
from mpiwhy.agent.tracked_process import TrackedProcess
from mpiwhy.linux import sock_diag
from mpiwhy.phases import Phase
from mpiwhy.recording.records import Connections, Sample, ports_that_answer

FEW_SOCKETS = 100  # so many are listed at every sample
SHARE_OF_A_CPU = 0.002  # for listing more


def _connections(process: int, memory: ProbeMemory) -> Connections:
    opened: dict[str, dict[str, list[int]]] = {}
    totals, listed = memory.totals(), memory.connections()
    for address, port, phase in dict.fromkeys(listed):
        ports = opened.setdefault(phase, {}).setdefault(sock_diag.address_text(address), [])
        ports.append(port)
    unlisted = Counter[str](dict(zip(Phase, totals.connects, strict=True)))
    unlisted -= Counter(phase for *_, phase in listed)
    return Connections(process, sorted(set(totals.ports) - {0}), opened, dict(unlisted))


class TcpCollector(ProbeCollector):
    what = "the ranks' TCP connections"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._addresses: set[str] | None = None  # the node's own
        self._listeners: dict[int, TrackedProcess] = {}  # by port
        self._called: dict[TrackedProcess, set[int]] = {}  # the ports on this node
        self._counted: dict[int, sock_diag.Socket] = {}  # by inode
        self._traffic_due = 0.0

    def record_of(self, process: TrackedProcess, memory: ProbeMemory) -> Connections:
        connections = _connections(process.number, memory)
        if connections.ports and self._addresses is None:
            self.recorder.add(network := sock_diag.describe_network())
            self._addresses = set(network.addresses)
        self._listeners |= dict.fromkeys(connections.ports, process)
        self._called[process] = {
            listening
            for by_address in connections.opened.values()
            for address, ports in by_address.items()
            if address in (self._addresses or ())
            for port in ports
            for listening in ports_that_answer(address, port)
        } - set(connections.ports)
        return connections

    def on_sample(self, sample: Sample) -> None:
        super().on_sample(sample)
        if sample.at >= self._traffic_due:
            started = time.thread_time()
            self._count_traffic()
            if len(self._counted) > FEW_SOCKETS:
                self._traffic_due = sample.at + pause_after(started, SHARE_OF_A_CPU)

    def _count_traffic(self) -> None:
        ports = self._listeners.keys() & set().union(*self._called.values())
        found = sock_diag.tcp_sockets() if ports else None
        counted = {}
        for each in found or ():
            port = next((p for p in ports_that_answer(each.address, each.port) if p in ports), 0)
            if port and each.address in (self._addresses or ()):
                before = self._counted.get(each.inode) or replace(each, segments=0, size=0)
                status = self._listeners[port].status
                status.local_tcp = (
                    status.local_tcp[0] + (each.segments - before.segments) % 2**32,
                    status.local_tcp[1] + each.size - before.size,
                )
                counted[each.inode] = each
        self._counted = counted

    def on_last_read(self, process: TrackedProcess, at: float) -> None:
        super().on_last_read(process, at)
        self._listeners = {p: each for p, each in self._listeners.items() if each is not process}
        self._called.pop(process, None)
