"""# slow-transport

Ranks of one node exchange their messages over TCP.

## What

The kernel counted the traffic on sockets from one rank to a port of another rank of the same
node. Sockets to the launcher, and a few control messages, do not count. The cost assumes 18 µs for
a message and 2 GB/s, and is never more than the time that the ranks spent in MPI.

## Why

A message through shared memory takes well under a microsecond. Through TCP it takes two system
calls and the whole network stack. Usually a setting that was meant for the network has also turned
shared memory off.

## Example

    mpirun --mca btl tcp,self -n 2 ./app
    mpirun --mca btl vader,tcp,self -n 2 ./app

## Fix safety

Safe: shared memory is added, and the network stays for other nodes. In a container, /dev/shm must
be large enough.

## References

- https://github.com/open-mpi/ompi/issues/7784
"""

from dataclasses import dataclass

from mpiwhy import wording
from mpiwhy.launchers.rewrite import launcher_of
from mpiwhy.libraries import transports
from mpiwhy.model.run import Job, Node, Rank
from mpiwhy.rules.base import Rule
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.finding import Finding, Fix, locate
from mpiwhy.rules.fixes import setting_fixes, shared_memory_fixes

NAME = "slow-transport"
MESSAGE_S, BYTES_PER_S = 18e-6, 2e9
SEGMENT_BYTES = 32768  # the least of a large message's segments on loopback


@dataclass
class _Traffic:
    ranks: list[Rank]
    segments: int
    size: int
    cost_s: float


def _counted_share(rank: Rank) -> float:
    """Of its run. A socket's counts go with it, so what followed the last sample is missing."""
    start = rank.moments.get("init_left", rank.started)
    end = rank.moments.get("finalize_entered", rank.seen_until)
    last = max((sample.at for sample in rank.node.samples if sample.at <= end), default=start)
    return max((last - start) / (end - start), 0.5) if end > start else 1.0


def _traffic(ranks: list[Rank]) -> _Traffic:
    segments, size = (sum(rank.status.local_tcp[at] for rank in ranks) for at in (0, 1))
    rows = [thread.total for rank in ranks for thread in rank.threads if thread.total.calls]
    in_mpi_s = sum(row.waiting_ms + row.polling_ms + row.resting_ms for row in rows) / 1000
    messages = max(0, segments - size // SEGMENT_BYTES)
    in_tcp_s = (messages * MESSAGE_S + size / BYTES_PER_S) / _counted_share(ranks[0])
    cost_s = min(in_tcp_s, in_mpi_s) / len(ranks)
    return _Traffic(ranks, segments, size, cost_s)


def _by_node(job: Job) -> list[_Traffic]:
    nodes: dict[Node, list[Rank]] = {}
    for rank in job.ranks:
        nodes.setdefault(rank.node, []).append(rank)
    busy = [ranks for ranks in nodes.values() if any(rank.status.local_tcp[0] for rank in ranks)]
    return [_traffic(ranks) for ranks in busy if len(ranks) > 1]


def find(scene: RuleContext) -> list[Finding]:
    found = {job: nodes for job in scene.run.jobs if (nodes := _by_node(job))}
    worst = {job: max(nodes, key=lambda each: each.cost_s) for job, nodes in found.items()}
    cost_s = min(sum(each.cost_s for each in worst.values()), scene.seconds)
    if not worst or not scene.worth_saying(cost_s, 0):
        return []
    job, traffic = max(worst.items(), key=lambda item: item[1].cost_s)
    settings = {
        j: transports.with_shared_memory(j.launch.library, j.launch.settings) for j in found
    }
    causes = list(filter(None, map(launcher_of(job.launch).setting, settings[job])))
    advice = (
        "Allow the shared-memory transport in the library's parameter files, and check /dev/shm"
    )
    return [
        Finding(
            rule=NAME,
            severity=scene.severity(cost_s),
            where=locate(r for nodes in found.values() for each in nodes for r in each.ranks),
            summary="ranks of one node exchange their messages over TCP",
            cost_s=round(cost_s, 3),
            evidence={"segments": traffic.segments, "bytes": traffic.size},
            observations=[
                f"At least {traffic.segments:,} segments with {traffic.size / 1e6:,.1f} MB "
                "passed between "
                f"{wording.count(len(traffic.ranks), 'rank')} of {traffic.ranks[0].node.host}."
            ],
            why=f"{wording.series(causes)} leaves shared memory out." if causes else "",
            fixes=setting_fixes(scene.run, settings, "add shared memory") or [Fix(advice)],
        )
    ]


def alternatives(scene: RuleContext) -> list[Fix]:
    return shared_memory_fixes(scene.run, scene.run.jobs)


RULE = Rule(
    name=NAME,
    page=__doc__,
    symptoms="tcp, shared memory, latency, slow communication, network, btl, ucx",
    find=find,
    alternatives=alternatives,
)
