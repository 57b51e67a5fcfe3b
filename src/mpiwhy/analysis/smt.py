"""Finds busy threads that are pinned to the hardware threads of one core while whole cores idle."""

from collections import Counter
from collections.abc import Iterator

from mpiwhy.analysis.episode import Cause, Contention
from mpiwhy.analysis.intervals import Interval, Window, stretches
from mpiwhy.analysis.usage import Usage
from mpiwhy.cpulist import parse_cpus
from mpiwhy.model.masks import mask_of
from mpiwhy.model.run import Cpus, Node, Run, by_job

RUNNING = 0.6
IDLE = 0.8
# Two threads on one core do about 1.4 times the work of one. The kernel counts both as running,
# so this part of the cost is assumed and not measured.
SAVED_BY_OWN_CORE = 0.3


def _core_of(mask: Cpus, cores: dict[int, Cpus]) -> Cpus | None:
    core = cores.get(min(mask, default=-1))
    return core if core and mask <= core else None


def _episode(stretch: Interval, cores: dict[int, Cpus]) -> Contention | None:
    busy = [usage for usage in stretch.usages if usage.run > RUNNING]
    on_core: dict[Cpus | None, list[Usage]] = {}
    for usage in busy:
        on_core.setdefault(_core_of(usage.cpus, cores), []).append(usage)
    shared = {core: usages for core, usages in on_core.items() if core and len(usages) > 1}
    if not (crowd := [usage for usages in shared.values() for usage in usages]):
        return None
    allowed = crowd[0].rank.allowed_cpus
    idle = [c for c in stretch.node.cores if c <= allowed and stretch.idle_on(c) > IDLE * len(c)]
    if len(idle) < len(crowd) - len(shared):  # the threads left together would set the pace
        return None
    cost_s = (
        SAVED_BY_OWN_CORE * max(usage.run - usage.mpi_spin for usage in crowd) * stretch.seconds
    )
    return Contention(
        Cause.SIBLINGS, stretch, crowd, busy, frozenset().union(*shared), allowed, cost_s
    )


def _episodes_on(node: Node, window: Window) -> Iterator[Contention]:
    cores = {cpu: core for core in node.cores if len(core) > 1 for cpu in core}
    if not cores:
        return
    masks = Counter(
        mask_of(rank, t) for rank in node.ranks for t in rank.threads if t.total.run_us > 100_000
    )
    pinned: Counter[Cpus | None] = Counter()
    for mask, threads in masks.items():
        pinned[_core_of(parse_cpus(mask), cores)] += threads
    crowded = any(core and threads > 1 for core, threads in pinned.items())
    if crowded and (len(pinned) < len(node.cores) or len(by_job(node.ranks)) > 1):
        yield from filter(None, (_episode(each, cores) for each in stretches(node, window, False)))


def sibling_episodes(run: Run, window: Window) -> list[Contention]:
    return [episode for node in run.nodes for episode in _episodes_on(node, window)]
