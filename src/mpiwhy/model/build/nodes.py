"""Makes one node out of the files of its agents, of which there can be several in turn."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from mpiwhy.cpulist import parse_cpus
from mpiwhy.model.processes import ProcessHistory, ends_in, observed_processes, sights_in
from mpiwhy.model.run import Node
from mpiwhy.model.thread import Thread
from mpiwhy.recording import records
from mpiwhy.recording.reader import Stream

SAME_CLOCK_S = 5.0
# The agent counts these itself, so its successor starts them from zero.
_SAMPLED = (
    *("migrations", "sleeps"),
    *("watched_ms", "waiting_ms", "polling_ms", "unyielding_ms", "resting_ms"),
    *("code_samples", "spin_samples", "mpi_samples"),
)


@dataclass(eq=False)
class NodeBuilder:
    node: Node
    observed: dict[object, ProcessHistory] = field(default_factory=dict)
    gone: dict[records.ProcessId, float] = field(default_factory=dict)


def _continue_thread(thread: Thread, later: Thread) -> None:
    base, since = thread.total, thread.times[-1] if thread.times else thread.born
    for time, row in zip(later.times, later.rows, strict=True):
        if time > since:
            thread.times.append(time)
            thread.rows.append(
                replace(row, **{n: getattr(row, n) + getattr(base, n) for n in _SAMPLED})
            )


def _continue_process(earlier: ProcessHistory, later: ProcessHistory) -> None:
    threads = {(thread.born, thread.main): thread for thread in earlier.threads}
    for thread in later.threads:
        if known := threads.pop((thread.born, thread.main), None):
            _continue_thread(known, thread)
        else:
            earlier.threads.append(thread)
    earlier.status, earlier.ended = later.status, later.ended
    earlier.seen_until = max(earlier.seen_until, later.seen_until)
    earlier.memory = later.memory or earlier.memory
    earlier.changes += later.changes
    earlier.leftovers += later.leftovers
    if later.connections:
        earlier.fences, earlier.waits = later.fences, later.waits
        earlier.connections = later.connections


def _absorb(sighting: NodeBuilder, stream: Stream) -> None:
    node = sighting.node
    since = node.samples[-1].at if node.samples else float("-inf")
    node.samples += [sample for sample in stream.all(records.Sample) if sample.at > since]
    node.neighbours += stream.all(records.Neighbours)
    node.network = next(iter(stream.all(records.Network)), node.network)
    node.round_trip = next(iter(stream.all(records.RoundTrip)), node.round_trip)
    for sight in sights_in(stream):
        node.sights.setdefault(sight.look.id, []).append(sight)
    node.is_launch_node |= bool(stream.all(records.Run))
    node.is_closed = bool(stream.all(records.Closed))
    sighting.gone |= ends_in(stream)
    for each in observed_processes(stream):
        key = each.process.id, each.status.moments.get("loaded")
        if key in sighting.observed:
            _continue_process(sighting.observed[key], each)
        else:
            sighting.observed[key] = each


def sightings(streams: list[Stream]) -> list[NodeBuilder]:
    by_host: dict[str, list[NodeBuilder]] = {}
    for stream in sorted(streams, key=lambda each: each.all(records.Node)[0].at):
        head = stream.all(records.Node)[0]
        shift, namesakes = head.wall_clock - head.at, by_host.setdefault(head.host, [])
        sighting = next((s for s in namesakes if abs(s.node.shift - shift) < SAME_CLOCK_S), None)
        if not sighting:
            sighting = NodeBuilder(
                Node(
                    head.host,
                    shift,
                    parse_cpus(head.cpus),
                    head.topology,
                    [],
                    [],
                    kernel=head.kernel,
                )
            )
            namesakes.append(sighting)
        _absorb(sighting, stream)
    return [sighting for host in sorted(by_host) for sighting in by_host[host]]
