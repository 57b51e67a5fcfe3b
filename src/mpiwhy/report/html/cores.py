"""Each kind of node as a grid of cores, with the ranks and threads that are on them."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import groupby

from msgspec.structs import replace

from mpiwhy import wording
from mpiwhy.analysis.usage import Usage, usage_between
from mpiwhy.cpulist import format_list
from mpiwhy.model.masks import mask_of
from mpiwhy.model.run import Cpus, Job, Node, Rank, by_job
from mpiwhy.model.thread import Thread
from mpiwhy.report.environment import hardware
from mpiwhy.report.phrases import Table
from mpiwhy.report.suite import name_jobs
from mpiwhy.results.run import Result

MOST_KINDS = 4
MOST_ROWS = 64
MOST_DOTS = 4
BUSY = 0.1  # of a thread's time
CROWDED = 0.2  # CPUs' worth of queueing on one
SHORTEST_S = 0.1


@dataclass
class Core:
    cpus: str
    state: str  # crowded, busy, other, idle or outside
    ranks: str
    threads: float  # that run or queue there
    details: str


@dataclass
class Picture:
    hosts: list[str]
    shown: Node
    rules: list[str]
    caption: str
    domains: list[tuple[str, list[Core]]]
    ranks: Table


@dataclass
class _Moment:
    """A node while one of its jobs ran. Its times are the node's."""

    node: Node
    job: Job
    start: float
    end: float
    usages: dict[Rank, list[Usage]]


def dots(threads: float) -> str:
    if threads > MOST_DOTS:
        return f"● × {threads:.0f}"
    whole, half = divmod(max(round(2 * threads), threads >= BUSY), 2)
    return "●" * whole + "○" * half


def _busy(usages: list[Usage]) -> list[Usage]:
    return [usage for usage in usages if usage.demand >= BUSY]


def _moment(node: Node, job: Job) -> _Moment:
    ranks = [rank for rank in node.ranks if rank.job is job]
    start = max(rank.moments.get("init_left", rank.started) for rank in ranks)
    end = max(rank.moments.get("finalize_entered", rank.seen_until) for rank in ranks)
    if end - start < SHORTEST_S:
        start, end = min(r.started for r in ranks), max(r.seen_until for r in ranks)
    seconds = max(end - start, 1e-6)
    present = [r for r in node.ranks if r.job is job or (r.started < end and r.seen_until > start)]

    def usage(rank: Rank, thread: Thread) -> Usage:
        last = replace(thread.at(end), cpus=mask_of(rank, thread, end))
        return usage_between(rank, thread, thread.at(start), last, seconds)

    usages = {rank: [usage(rank, thread) for thread in rank.threads] for rank in present}
    return _Moment(node, job, start, end, usages)


def _likeness(moment: _Moment) -> object:
    busy = [usage for usages in moment.usages.values() for usage in _busy(usages)]
    queues = sum(usage.queue for usage in busy) > CROWDED * sum(usage.run for usage in busy)
    masks = frozenset(Counter(usage.cpus for usage in busy).items())
    return hardware(moment.node), len(moment.usages), masks, queues


def _idle_shares(moment: _Moment) -> dict[int, float]:
    samples = [s for s in moment.node.samples if moment.start <= s.at <= moment.end]
    if len(samples) < 2 or (seconds := samples[-1].at - samples[0].at) < SHORTEST_S:
        return {}
    before, after = samples[0].idle_ms, samples[-1].idle_ms
    return {cpu: (after[cpu] - before[cpu]) / 1000 / seconds for cpu in after if cpu in before}


def _who(ranks: list[Rank], with_jobs: bool) -> str:
    return "; ".join(
        f"job {job.number} " * with_jobs + wording.numbered("rank", {r.number for r in own})
        for job, own in sorted(by_job(ranks).items(), key=lambda item: item[0].number)
    )


def _core(cpus: Cpus, moment: _Moment, masks: dict[Cpus, list[Usage]], idle: float | None) -> Core:
    """A thread counts in equal parts on all the CPUs of its mask."""
    run = queue = 0.0
    here: list[Usage] = []
    for mask, usages in masks.items():
        if part := len(mask & cpus) / len(mask):
            run += part * sum(usage.run for usage in usages)
            queue += part * sum(usage.queue for usage in usages)
            here += usages
    allowed = {rank.allowed_cpus for rank in moment.usages}
    if queue > CROWDED * len(cpus):
        state = "crowded"
    elif run + queue >= BUSY:
        state = "busy"
    elif all(cpus.isdisjoint(each) for each in allowed):
        state = "outside"
    else:
        state = "other" if not here and idle is not None and idle < 0.5 else "idle"
    several_jobs = len({rank.job for rank in moment.usages}) > 1
    ranks = _who([usage.rank for usage in _busy(here) or here], several_jobs)
    details = f"{wording.numbered('CPU', cpus)}: {ranks or 'no rank'}"
    details += f"; {run:.1f} threads running and {queue:.1f} queued" * bool(here)
    details += "" if idle is None else f"; idle {wording.percent(idle)} of the time"
    return Core(format_list(cpus), state, ranks, run + queue, details)


def _domains(moment: _Moment) -> list[tuple[str, list[Core]]]:
    node, idle = moment.node, _idle_shares(moment)
    masks: dict[Cpus, list[Usage]] = defaultdict(list)
    for usage in (usage for usages in moment.usages.values() for usage in usages):
        if usage.cpus and (usage.thread.main or usage.demand >= BUSY / 10):
            masks[usage.cpus].append(usage)

    def numa_node(core: Cpus) -> int:
        return node.numa_of.get(min(core), 0)

    def idle_share(core: Cpus) -> float | None:
        return sum(idle[cpu] for cpu in core) / len(core) if core <= idle.keys() else None

    cores = list(filter(None, node.cores)) or [frozenset([cpu]) for cpu in node.cpus]
    return [
        (
            f"NUMA node {number}" * (len(node.numa_cpus) > 1),
            [_core(core, moment, masks, idle_share(core)) for core in sorted(members, key=min)],
        )
        for number, members in groupby(sorted(cores, key=numa_node), numa_node)
    ]


def _rank_table(moment: _Moment) -> Table:
    alike: dict[tuple[Cpus, str], list[Rank]] = defaultdict(list)
    for rank in sorted(moment.usages, key=lambda rank: (rank.job.number, rank.number)):
        usages = moment.usages[rank]
        pools = Counter(
            "main" if u.thread.main else f"of {u.thread.pool.name}" for u in _busy(usages)
        )
        threads = ", ".join(f"{count} {pool}" for pool, count in pools.items()) or "none"
        mask = frozenset[int]().union(*(usage.cpus for usage in _busy(usages) or usages))
        alike[mask, threads].append(rank)
    rows = []
    for (mask, threads), ranks in list(alike.items())[:MOST_ROWS]:
        busy = [usage for rank in ranks for usage in _busy(moment.usages[rank])]
        sums = sum(usage.run for usage in busy), sum(usage.queue for usage in busy)
        shares = [wording.percent(each / len(busy)) if busy else "n/a" for each in sums]
        who = _who(ranks, len({rank.job for rank in moment.usages}) > 1)
        rows.append([who, format_list(mask) or "not seen", threads, *shares])
    more = len(alike) - MOST_ROWS
    heads = ["Ranks", "CPUs", "Busy threads in each", "Running", "Queued"]
    return Table(heads, rows, f"{wording.count(more, 'more row')} left out." * (more > 0))


def _jobs_to_show(node: Node, result: Result) -> list[Job]:
    """The first of each problem there, or else the longest."""
    jobs = {rank.job.number: rank.job for rank in node.ranks if rank.threads}
    problems = (finding for finding in result.findings if finding.severity == "problem")
    firsts = (next((w.job for w in f.where if node.host in w.hosts), -1) for f in problems)
    blamed = [jobs[number] for number in dict.fromkeys(firsts) if number in jobs]
    return blamed or sorted(jobs.values(), key=lambda job: job.span[0] - job.span[1])[:1]


def _picture(moment: _Moment, hosts: list[str], rules: list[str], result: Result) -> Picture:
    job = f" of {name_jobs([moment.job.number], result)}" * (len(result.jobs) > 1)
    caption = f"{hardware(moment.node)}; over {wording.duration(moment.end - moment.start)}{job}"
    return Picture(hosts, moment.node, rules, caption, _domains(moment), _rank_table(moment))


def pictures(result: Result, nodes: list[Node]) -> tuple[list[Picture], set[str]]:
    """The odd nodes first; and the hosts that are like none of those shown."""
    rules: dict[tuple[str, int], list[str]] = defaultdict(list)
    for finding in (each for each in result.findings if each.severity == "problem"):
        for place in {(host, where.job) for where in finding.where for host in where.hosts}:
            rules[place].append(finding.rule)
    kinds: dict[object, tuple[_Moment, list[str], list[str]]] = {}
    for node in nodes:
        for job in _jobs_to_show(node, result):
            moment, own = _moment(node, job), rules[node.host, job.number]
            kinds.setdefault((*own, _likeness(moment)), (moment, [], own))[1].append(node.host)
    ordered = sorted(kinds.values(), key=lambda kind: (not kind[2], len(kind[1])))
    shown = ordered[:-1][: MOST_KINDS - 1] + ordered[-1:]  # the commonest, to compare with
    others = {host for _, hosts, _ in ordered[MOST_KINDS - 1 : -1] for host in hosts}
    others -= {host for _, hosts, _ in shown for host in hosts}
    return [_picture(*kind, result) for kind in shown], others
