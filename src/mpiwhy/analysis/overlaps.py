"""Which launches of a run went on at the same time on the same node."""

from msgspec import Struct

from mpiwhy.model.run import Job


class Overlaps(Struct):
    company: dict[Job, list[Job]]
    seconds: float = 0.0  # in which some node had two launches or more
    most_launches: int = 0  # at once on one node
    most_ranks: int = 0


def _life(job: Job) -> tuple[float, float]:
    """Of its ranks. A launcher's start and end are too coarse to tell it from its successor."""
    first = min(rank.timestamps.loaded or rank.started for rank in job.ranks)
    last = max(rank.outermost.timestamps.exited or rank.seen_until for rank in job.ranks)
    return first, max(first, last)


def find_overlaps(jobs: list[Job]) -> Overlaps:
    """A spawned job is part of its parent's launch."""
    company: dict[Job, list[Job]] = {job: [] for job in jobs}
    found = Overlaps(company)
    events = [(at, ends, job.number) for job in jobs for ends, at in enumerate(_life(job))]
    running: dict[Job, None] = {}
    overlapping: set[Job] = set()
    before = 0.0
    for at, ends, number in sorted(events):
        if overlapping:
            found.seconds += at - before
        job, before = jobs[number], at
        if ends:
            del running[job]
            overlapping = {a for a in overlapping - {job} if running.keys() & company[a]}
            continue
        hosts = set(job.hosts)
        near = [other for other in running if not hosts.isdisjoint(other.hosts)]
        others = [o for o in near if not o.launcher_id or o.launcher_id != job.launcher_id]
        for other in others:
            company[job].append(other)
            company[other].append(job)
            overlapping |= {job, other}
        running[job] = None
        for host in hosts:
            here = [each for each in (job, *near) if host in each.ranks_on]
            launches = {each.launcher_id or each for each in here}
            found.most_launches = max(found.most_launches, len(launches))
            ranks = sum(each.ranks_on[host] for each in here)
            found.most_ranks = max(found.most_ranks, ranks)
    return found
