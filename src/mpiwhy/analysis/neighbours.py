"""Which other processes were on the job's CPUs during an episode."""

from collections.abc import Iterable

from mpiwhy.analysis.episode import IDLE_CPU, Cause, Contention
from mpiwhy.cpulist import parse_cpus
from mpiwhy.recording.records import Neighbour, Neighbours


def _nearest_scan(episode: Contention) -> Neighbours | None:
    middle = (episode.stretch.start + episode.stretch.end) / 2
    scans = episode.stretch.node.neighbours
    return min(scans, key=lambda scan: max(scan.since - middle, middle - scan.at), default=None)


def neighbours_during(episodes: Iterable[Contention]) -> list[tuple[Neighbour, float]]:
    """Each with the CPUs that it used on average, the busiest first."""
    used: dict[int, tuple[Neighbour, float]] = {}
    seconds = 0.0
    for episode in episodes:
        seconds += episode.stretch.seconds
        scan = _nearest_scan(episode)
        for each in scan.processes if scan and scan.at > scan.since else ():
            if scan and not (each.cpus and parse_cpus(each.cpus).isdisjoint(episode.cpus)):
                rate = min(each.cpu_s / (scan.at - scan.since), len(episode.cpus))
                used[each.pid] = (
                    each,
                    used.get(each.pid, (each, 0.0))[1] + rate * episode.stretch.seconds,
                )
    ranked = sorted(used.values(), key=lambda pair: -pair[1])
    return [(neighbour, cpu_s / seconds) for neighbour, cpu_s in ranked]


def can_move_away(episode: Contention) -> bool:
    return episode.stretch.idle_on(episode.allowed - episode.cpus) >= IDLE_CPU


def crowded_by_other_ranks(episode: Contention) -> bool:
    """Foreign load that is another MPI launch, pinned to the same CPUs while others idle."""
    if episode.cause is not Cause.FOREIGN_LOAD or not can_move_away(episode):
        return False
    return any(neighbour.is_rank for neighbour, _ in neighbours_during([episode])[:1])
