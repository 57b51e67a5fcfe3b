"""Each kind of node as a grid of cores, with the ranks and threads that are on them."""

from collections import Counter, defaultdict
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from mpiwhy import wording
from mpiwhy.activities import Activity
from mpiwhy.analysis.sched import Usage, usage_between
from mpiwhy.cpulist import Cpus, format_list
from mpiwhy.model.run import Job, Node, Rank, by_job
from mpiwhy.model.thread import Thread
from mpiwhy.report.phrases.environment import hardware_of
from mpiwhy.report.phrases.findings import name_jobs
from mpiwhy.report.phrases.tables import Table
from mpiwhy.results.run import Result
from mpiwhy.results.timeline import cpu_in_mpi_s, mpi_thread, tells_mpi_apart
from mpiwhy.results.verdict import problems_among

MOST_KINDS = 4
MOST_ROWS = 64
MOST_DOTS = 4
# These choose what is drawn, and in which colour. No verdict rests on them.
BUSY = 0.1  # of a thread's time
VISIBLE = 0.01  # likewise
TAKEN = 0.5  # of a core's time is idle at most, if other processes use it
CROWDED = 0.2  # CPUs' worth of waiting for one
SPINNING = 0.5  # of the time on a CPU is in MPI
SHORTEST_S = 0.1


class Core(Struct, kw_only=True):
    cpus: str
    state: str  # crowded, busy, spinning, other, idle or outside
    ranks: str
    threads: float  # that run there, or wait to
    in_mpi: float  # a share of the time that they ran
    details: str


class Picture:
    """A node while one of its jobs ran. It stands for all the `hosts` that look the same."""

    def __init__(self, node: Node, job: Job, rules: list[str]) -> None:
        self.node, self.job, self.rules = node, job, rules
        self.hosts: list[str] = []
        own = [rank for rank in node.ranks if rank.job is job]
        start = max(rank.timestamps.init_left or rank.started for rank in own)
        end = max(rank.timestamps.finalize_entered or rank.seen_until for rank in own)
        if end - start < SHORTEST_S:
            start, end = min(r.started for r in own), max(r.seen_until for r in own)
        self.start, self.end = start, end
        self.usages = {
            rank: [self._usage(rank, thread) for thread in rank.threads]
            for rank in node.ranks
            if rank.job is job or (rank.started < end and rank.seen_until > start)
        }

    def use_timings(self) -> None:
        """For `mpi_spin`, as samples can be far off. Too slow for nodes that are not drawn."""
        for rank, usages in self.usages.items():
            caller = mpi_thread(rank)
            for usage in (usage for usage in usages if usage.thread is caller):
                (seconds,) = cpu_in_mpi_s(rank, [self.start, self.end])
                usage.mpi_spin = min(usage.run, seconds / max(self.end - self.start, 1e-6))

    def _usage(self, rank: Rank, thread: Thread) -> Usage:
        last = replace(thread.at(self.end), cpus=rank.mask_of(thread, self.end))
        seconds = max(self.end - self.start, 1e-6)
        return usage_between(rank, thread, thread.at(self.start), last, seconds)

    def who(self, ranks: list[Rank]) -> str:
        is_shared = any(rank.job is not self.job for rank in self.usages)
        names = []
        for job, own in sorted(by_job(ranks).items(), key=lambda item: item[0].number):
            name = wording.numbered("rank", {rank.number for rank in own})
            names.append(f"job {job.number} {name}" if is_shared else name)
        return "; ".join(names)


def dots(threads: float) -> str:
    if threads > MOST_DOTS:
        return f"● × {threads:.0f}"
    whole, half = divmod(max(round(2 * threads), threads >= BUSY), 2)
    return "●" * whole + "○" * half


def _busy(usages: list[Usage]) -> list[Usage]:
    return [usage for usage in usages if usage.demand >= BUSY]


def _in_mpi(usages: list[Usage]) -> float:
    return sum(usage.mpi_spin for usage in usages) / (sum(usage.run for usage in usages) or 1.0)


def _likeness(picture: Picture) -> object:
    busy = [usage for usages in picture.usages.values() for usage in _busy(usages)]
    queues = sum(usage.queue for usage in busy) > CROWDED * sum(usage.run for usage in busy)
    masks = frozenset(Counter(usage.cpus for usage in busy).items())
    timed = (each.record for rank in picture.usages for each in rank.all_timed)
    spins = frozenset(
        each.spent_s[Activity.IN_MPI] > SPINNING * sum(each.spent_s) for each in timed
    )
    return *picture.rules, hardware_of(picture.node), len(picture.usages), masks, queues, spins


def _idle_shares(picture: Picture) -> dict[int, float]:
    samples = [s for s in picture.node.samples if picture.start <= s.at <= picture.end]
    if len(samples) < 2 or (seconds := samples[-1].at - samples[0].at) < SHORTEST_S:
        return {}
    before, after = samples[0].idle_ms, samples[-1].idle_ms
    return {cpu: (after[cpu] - before[cpu]) / 1000 / seconds for cpu in after if cpu in before}


def _core(cpus: Cpus, picture: Picture, masks: dict[Cpus, list[Usage]], idle: float | None) -> Core:
    """A thread counts in equal parts on all the CPUs of its mask."""
    run = queue = 0.0
    here: list[Usage] = []
    for mask, usages in masks.items():
        if part := len(mask & cpus) / len(mask):
            run += part * sum(usage.run for usage in usages)
            queue += part * sum(usage.queue for usage in usages)
            here += usages
    allowed = {rank.allowed_cpus for rank in picture.usages}
    if queue > CROWDED * len(cpus):
        state = "crowded"
    elif run + queue >= BUSY:
        state = "spinning" if _in_mpi(here) > SPINNING else "busy"
    elif all(cpus.isdisjoint(each) for each in allowed):
        state = "outside"
    else:
        state = "other" if not here and idle is not None and idle < TAKEN else "idle"
    ranks = picture.who([usage.rank for usage in _busy(here) or here])
    details = f"{wording.numbered('CPU', cpus)}: {ranks or 'no rank'}"
    if here:
        details += f"; {run:.1f} threads ran and {queue:.1f} waited, on average"
        details += f"; {wording.percent(_in_mpi(here))} of their running was in MPI"
    if idle is not None:
        details += f"; idle {wording.percent(idle)} of the time"
    return Core(
        cpus=format_list(cpus),
        state=state,
        ranks=ranks,
        threads=run + queue,
        in_mpi=_in_mpi(here),
        details=details,
    )


def domains(picture: Picture) -> list[tuple[str, list[Core]]]:
    node, idle = picture.node, _idle_shares(picture)
    masks: dict[Cpus, list[Usage]] = defaultdict(list)
    for usage in (usage for usages in picture.usages.values() for usage in usages):
        if usage.cpus and (usage.thread.main or usage.demand >= VISIBLE):
            masks[usage.cpus].append(usage)

    def numa_node(core: Cpus) -> int:
        return node.numa_of.get(min(core), 0)

    def idle_share(core: Cpus) -> float | None:
        return sum(idle[cpu] for cpu in core) / len(core) if core <= idle.keys() else None

    cores = list(filter(None, node.cores)) or [frozenset([cpu]) for cpu in node.cpus]
    return [
        (
            f"NUMA node {number}" if len(node.numa_cpus) > 1 else "",
            [_core(core, picture, masks, idle_share(core)) for core in sorted(members, key=min)],
        )
        for number, members in groupby(sorted(cores, key=numa_node), numa_node)
    ]


def rank_table(picture: Picture) -> Table:
    alike: dict[tuple[Cpus, str, bool], list[Rank]] = defaultdict(list)
    for rank in sorted(picture.usages, key=lambda rank: (rank.job.number, rank.number)):
        usages = picture.usages[rank]
        busy = _busy(usages)
        pools = Counter("main" if u.thread.main else f"from {u.thread.pool.name}" for u in busy)
        threads = ", ".join(f"{count} {pool}" for pool, count in pools.items()) or "none"
        mask = frozenset[int]().union(*(usage.cpus for usage in busy or usages))
        alike[mask, threads, _in_mpi(busy) > SPINNING].append(rank)
    rows = []
    for (mask, threads, _), ranks in list(alike.items())[:MOST_ROWS]:
        busy = [usage for rank in ranks for usage in _busy(picture.usages[rank])]
        sums = sum(usage.run for usage in busy), sum(usage.queue for usage in busy)
        shares = [wording.percent(each / len(busy)) if busy else "n/a" for each in sums]
        shares.insert(1, wording.percent(_in_mpi(busy)) if busy else "n/a")
        rows.append([picture.who(ranks), format_list(mask) or "not seen", threads, *shares])
    more = len(alike) - MOST_ROWS
    heads = ["Ranks", "CPUs", "Active threads", "On a CPU", "Of that, in MPI", "Waiting for a CPU"]
    return Table(heads, rows, f"{wording.count(more, 'more row')} left out." if more > 0 else "")


def _jobs_to_show(node: Node, result: Result) -> list[Job]:
    """The first of each problem there, or else the longest."""
    jobs = {rank.job.number: rank.job for rank in node.ranks if rank.threads}
    problems = problems_among(result.findings)
    firsts = (next((w.job for w in f.where if node.host in w.hosts), -1) for f in problems)
    blamed = [jobs[number] for number in dict.fromkeys(firsts) if number in jobs]
    return blamed or sorted(jobs.values(), key=lambda job: job.span[0] - job.span[1])[:1]


def caption(picture: Picture, result: Result) -> str:
    job = f" of {name_jobs([picture.job.number], result)}" if len(result.jobs) > 1 else ""
    seconds = wording.duration(picture.end - picture.start)
    is_rough = not tells_mpi_apart([picture.node])
    rough = "; the share in MPI is a rough one, from samples" if is_rough else ""
    return f"{hardware_of(picture.node)}; averaged over {seconds}{job}{rough}"


def pictures(result: Result, nodes: list[Node]) -> tuple[list[Picture], set[str]]:
    """The odd nodes first; and the hosts that are like none of those shown."""
    rules: dict[tuple[str, int], list[str]] = defaultdict(list)
    for finding in problems_among(result.findings):
        for place in {(host, where.job) for where in finding.where for host in where.hosts}:
            rules[place].append(finding.rule)
    kinds: dict[object, Picture] = {}
    for node in nodes:
        for job in _jobs_to_show(node, result):
            picture = Picture(node, job, rules[node.host, job.number])
            kinds.setdefault(_likeness(picture), picture).hosts.append(node.host)
    ordered = sorted(kinds.values(), key=lambda kind: (not kind.rules, len(kind.hosts)))
    shown = ordered[:-1][: MOST_KINDS - 1] + ordered[-1:]  # the commonest, to compare with
    for picture in shown:
        picture.use_timings()
    hosts = {host for kind in ordered for host in kind.hosts}
    return shown, hosts.difference(*(kind.hosts for kind in shown))
