"""Places ranks and their threads on one node."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from operator import eq
from typing import NamedTuple

from mpiwhy.placement.partition import choose_seats
from mpiwhy.topology.machine import Cpus, Machine


class Slot(NamedTuple):
    rank: int
    cpus: frozenset[int]
    threads: int


@dataclass(frozen=True)
class Plan:
    slots: list[Slot]
    yields: bool  # there are more ranks than cores

    @property
    def threads(self) -> int:
        """The same for all ranks, since one variable sets it."""
        return self.slots[0].threads


def most_threads(machine: Machine, ranks: int) -> int:
    """How many each rank can keep busy, on hardware threads and within the quota."""
    cpus = min(len(machine.allowed), machine.quota_cpus or len(machine.allowed))
    return max(1, int(cpus / ranks))


def _widest_share(machine: Machine, ranks: int, least: int, most: int) -> int:
    """The most cores for a rank at which none has to cross a NUMA node or a package that it
    would fit in."""
    levels = [
        [machine.count_cores(domain) for domain in machine.usable(level)]
        for level in (machine.numa_domains, machine.packages)
    ]

    def is_tidy(width: int) -> bool:
        return all(
            width > max(sizes, default=0) or sum(size // width for size in sizes) >= ranks
            for sizes in levels
        )

    # Idling more than a third of a share costs more than one crossing does.
    least = max(least, ceil(most * 2 / 3))
    return next(filter(is_tidy, range(most, least - 1, -1)), most)


def _add_idle_cores(machine: Machine, masks: list[Cpus], threads: int, far: bool) -> list[Cpus]:
    """No two threads share a core while one is idle in their NUMA node or, if `far`, anywhere."""
    used = frozenset().union(*masks)
    counts = [machine.count_cores(mask) for mask in masks]
    homes = [machine.addresses[min(mask)] for mask in masks]
    for core in (core for core in machine.usable_cores if core.isdisjoint(used)):
        domain = next((each for each in machine.numa_domains if core <= each), machine.cpus)
        address = machine.addresses[min(core)]
        takers = [
            (domain.isdisjoint(mask), counts[at], -sum(map(eq, homes[at], address)), -at)
            for at, mask in enumerate(masks)
            if counts[at] < threads and (far or not domain.isdisjoint(mask))
        ]
        if takers:
            at = -min(takers)[-1]
            masks[at] |= core
            counts[at] += 1
    return masks


def _crowd(domains: Sequence[Cpus], ranks: int) -> list[Cpus]:
    """Surplus ranks float in a NUMA node: the kernel evens out what fixed CPUs cannot."""
    counts = [ranks * len(domain) // sum(map(len, domains)) for domain in domains]
    least_loaded = heapq.nsmallest(
        ranks - sum(counts), range(len(domains)), key=lambda at: (counts[at] + 1) / len(domains[at])
    )
    return [
        domain
        for at, domain in enumerate(domains)
        for _ in range(counts[at] + (at in least_loaded))
    ]


def _masks(machine: Machine, ranks: int, threads: int) -> list[Cpus]:
    cores = machine.usable_cores
    if ranks * threads <= len(cores):
        return choose_seats(machine, cores, ranks, threads)
    if ranks > len(machine.allowed):
        domains = machine.usable(machine.numa_domains)
        is_partition = sum(map(len, domains)) == len(machine.allowed)
        return _crowd(domains if is_partition else [machine.allowed], ranks)
    least = ceil(threads / min(map(len, cores)))
    if ranks * least <= len(cores):
        width = _widest_share(machine, ranks, least, len(cores) // ranks)
        return _add_idle_cores(machine, choose_seats(machine, cores, ranks, width), threads, False)
    masks = choose_seats(machine, machine.usable_cpus, ranks, threads)
    return _add_idle_cores(machine, masks, threads + 1, True)


def plan_node(machine: Machine, ranks: int, threads: int | None = None) -> Plan:
    """With no `threads`, a rank gets one for each core of its share. More than fit are cut."""
    cores = len(machine.usable_cores)
    if threads is None:
        threads = _widest_share(machine, ranks, 1, max(1, cores // ranks))
    threads = min(threads, most_threads(machine, ranks))
    masks = _masks(machine, ranks, threads)
    return Plan([Slot(rank, mask, threads) for rank, mask in enumerate(masks)], ranks > cores)
