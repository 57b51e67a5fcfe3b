"""Which other processes were on the job's CPUs while its threads waited for them."""

from collections import defaultdict
from collections.abc import Iterable

from mpiwhy.analysis import thresholds
from mpiwhy.analysis.contention import Cause, Contention
from mpiwhy.analysis.sched import Interval
from mpiwhy.cpulist import parse_cpus
from mpiwhy.recording.records import Neighbour, Neighbours


def _nearest_scan(interval: Interval) -> Neighbours | None:
    middle, scans = (interval.start + interval.end) / 2, interval.node.neighbours
    return min(scans, key=lambda scan: max(scan.since - middle, middle - scan.at), default=None)


def neighbours_during(contentions: Iterable[Contention]) -> list[tuple[Neighbour, float]]:
    """Each with the CPUs that it used on average, the busiest first."""
    by_pid: dict[int, Neighbour] = {}
    cpu_s: defaultdict[int, float] = defaultdict(float)
    seconds = 0.0
    for contention in contentions:
        seconds += contention.interval.seconds
        if not (scan := _nearest_scan(contention.interval)) or scan.at <= scan.since:
            continue
        for each in scan.processes:
            if not (each.cpus and parse_cpus(each.cpus).isdisjoint(contention.cpus)):
                rate = min(each.cpu_s / (scan.at - scan.since), len(contention.cpus))
                by_pid[each.pid] = each
                cpu_s[each.pid] += rate * contention.interval.seconds
    return [(by_pid[pid], cpu_s[pid] / seconds) for pid in sorted(cpu_s, key=lambda p: -cpu_s[p])]


def can_move_away(contention: Contention) -> bool:
    elsewhere = contention.allowed - contention.cpus
    return contention.interval.idle_on(elsewhere) >= thresholds.IDLE_CPUS


def crowded_by_other_ranks(contention: Contention) -> bool:
    """Foreign load that is another MPI launch, pinned to the same CPUs while others idle."""
    if contention.cause is not Cause.FOREIGN_LOAD or not can_move_away(contention):
        return False
    return any(neighbour.is_rank for neighbour, _ in neighbours_during([contention])[:1])
