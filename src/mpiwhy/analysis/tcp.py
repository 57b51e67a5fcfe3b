"""Pairs of ranks that TCP joined. A connection goes to a peer if a peer listened there."""

from mpiwhy.model.run import Job, Node, Rank
from mpiwhy.phases import COUNTED_IN, COUNTED_PHASES
from mpiwhy.recording.records import ports_that_answer


def _nodes_by_address(job: Job) -> dict[str, list[Node]]:
    found: dict[str, list[Node]] = {}
    for node in {rank.node for rank in job.ranks}:
        for address in node.network.addresses if node.network else ():
            found.setdefault(address, []).append(node)
    return found


def _peers(
    rank: Rank, address: str, nodes: dict[str, list[Node]], listeners: dict[Node, dict[int, int]]
) -> dict[int, int]:
    """By port. Every node has a loopback address, and many the same docker0."""
    owners = nodes.get(address, [])
    if rank.node in owners or address.startswith("127.") or address in ("0.0.0.0", "::"):
        return listeners[rank.node]
    return listeners[owners[0]] if len(owners) == 1 else {}


def _uses_sockets(job: Job, crosses_nodes: bool) -> bool:
    """Ranks may listen on TCP and still talk over a fabric."""
    if crosses_nodes or len(job.hosts) == 1:
        return True
    has_fabric = any(rank.node.network and rank.node.network.fabrics for rank in job.ranks)
    has_talked = any(thread.total.calls for rank in job.ranks for thread in rank.threads)
    return not (has_fabric or has_talked)


def count_pairs(job: Job) -> dict[str, int] | None:
    """By the phase of each pair's first connection; None where messages take no sockets."""
    ranks = [(rank, sockets) for rank in job.ranks if (sockets := rank.mpi_process.connections)]
    if not job.is_whole or not any(sockets.ports for _, sockets in ranks):
        return None
    nodes, size = _nodes_by_address(job), job.ranks[-1].number + 1
    listeners: dict[Node, dict[int, int]] = {rank.node: {} for rank in job.ranks}
    for rank, sockets in ranks:
        listeners[rank.node] |= dict.fromkeys(sockets.ports, rank.number)
    counts: dict[str, int] = dict.fromkeys(COUNTED_PHASES, 0)
    pairs: set[int] = set()
    unlisted, crosses_nodes = 0, False
    for seen_in, phase in COUNTED_IN.items():
        before = len(pairs) + unlisted
        for rank, sockets in ranks:
            own = rank.number
            for address, ports in sockets.opened.get(seen_in, {}).items():
                peers = _peers(rank, address, nodes, listeners)
                offsets = ports_that_answer(address, 0)
                first, second = offsets[0], offsets[-1]
                reached = {peers.get(p + first, peers.get(p + second, own)) for p in ports} - {own}
                pairs.update(min(own, peer) * size + max(own, peer) for peer in reached)
                crosses_nodes |= bool(reached) and peers is not listeners[rank.node]
            unlisted += sockets.unlisted.get(seen_in, 0) if pairs else 0
        # Those that are not listed may come in twos, one from each end.
        unlisted = min(unlisted, len(ranks) * (len(ranks) - 1) // 2 - len(pairs))
        counts[phase] += max(0, len(pairs) + unlisted - before)
    return counts if _uses_sockets(job, crosses_nodes) else None
