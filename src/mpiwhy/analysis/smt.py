"""Finds busy threads that are pinned to the hardware threads of one core while whole cores idle."""

from collections import Counter

from mpiwhy.analysis import thresholds
from mpiwhy.analysis.contention import Cause, Contention
from mpiwhy.analysis.sched import Interval, Usage, Window, intervals_of
from mpiwhy.cpulist import Cpus, parse_cpus
from mpiwhy.model.run import Node, Run, by_job


def _core_of(mask: Cpus, cores: dict[int, Cpus]) -> Cpus | None:
    core = cores.get(min(mask, default=-1))
    return core if core and mask <= core else None


def _contention_in(interval: Interval, cores: dict[int, Cpus]) -> Contention | None:
    busy = [usage for usage in interval.usages if usage.run > thresholds.SMT_BUSY_CPUS]
    on_core: dict[Cpus | None, list[Usage]] = {}
    for usage in busy:
        on_core.setdefault(_core_of(usage.cpus, cores), []).append(usage)
    shared = {core: usages for core, usages in on_core.items() if core and len(usages) > 1}
    if not (siblings := [usage for usages in shared.values() for usage in usages]):
        return None
    allowed, least = siblings[0].rank.allowed_cpus, thresholds.SMT_IDLE_CORE_SHARE
    idle = [c for c in interval.node.cores if c <= allowed and interval.idle_on(c) > least * len(c)]
    if len(idle) < len(siblings) - len(shared):  # the threads left together would set the pace
        return None
    work = max(usage.run - usage.mpi_spin for usage in siblings)
    return Contention(
        cause=Cause.SIBLINGS,
        interval=interval,
        usages=siblings,
        present=busy,
        cpus=frozenset().union(*shared),
        allowed=allowed,
        cost_s=thresholds.SMT_SAVED_SHARE * work * interval.seconds,
    )


def _contention_on(node: Node, window: Window) -> list[Contention]:
    if not (cores := {cpu: core for core in node.cores if len(core) > 1 for cpu in core}):
        return []
    threads_on = Counter(
        _core_of(parse_cpus(rank.mask_of(thread)), cores)
        for rank in node.ranks
        for thread in rank.threads
        if thread.total.run_us > thresholds.SMT_LEAST_RUN_US
    )
    is_shared = any(core and threads > 1 for core, threads in threads_on.items())
    if is_shared and (len(threads_on) < len(node.cores) or len(by_job(node.ranks)) > 1):
        intervals = intervals_of(node, window, at_phases=False)
        return [each for interval in intervals if (each := _contention_in(interval, cores))]
    return []


def find_smt_contention(run: Run, window: Window) -> list[Contention]:
    return [each for node in run.nodes for each in _contention_on(node, window)]
