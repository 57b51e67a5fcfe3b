"""Cuts cores or hardware threads into seats of one size, and picks the best of them."""

import heapq
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from mpiwhy.topology.machine import Cpus, Machine

Domain = tuple[int, ...]  # the start of an address


class _Seat(NamedTuple):
    home: Domain
    units: Sequence[Cpus]


class _Seating:
    def __init__(self, machine: Machine, units: Sequence[Cpus]) -> None:
        self.address = {unit: machine.addresses[min(unit)] for unit in units}
        self._sizes = self._count(units)
        self._loads: Counter[Domain] = Counter()

    def _count(self, units: Sequence[Cpus]) -> Counter[Domain]:
        addresses = (self.address[unit] for unit in units)
        return Counter(each[:depth] for each in addresses for depth in range(len(each) + 1))

    def cut(self, free: Sequence[Cpus], depth: int, width: int) -> list[_Seat]:
        seats = []
        for home, members in groupby(free, key=lambda unit: self.address[unit][:depth]):
            units = list(members)
            starts = range(0, len(units) - width + 1, width)
            seats += [_Seat(home, units[at : at + width]) for at in starts]
        return seats

    def spread(self, seats: list[_Seat], wanted: int, depth: int = 1) -> list[_Seat]:
        """Each next seat comes from the domain of which the least share is taken."""
        if not 0 < wanted < len(seats) or depth > len(seats[0].home):
            return seats[:wanted]
        offers = {home: list(own) for home, own in groupby(seats, lambda seat: seat.home[:depth])}
        width, taken = len(seats[0].units), dict.fromkeys(offers, 0)

        def turn(home: Domain) -> tuple[float, int, Domain]:
            size = self._sizes[home]
            return (self._loads[home] + taken[home] * width) / size, -size, home

        queue = sorted(map(turn, offers))
        for _ in range(wanted):
            home = heapq.heappop(queue)[-1]
            taken[home] += 1
            if taken[home] < len(offers[home]):
                heapq.heappush(queue, turn(home))
        return [s for home, own in offers.items() for s in self.spread(own, taken[home], depth + 1)]

    def occupy(self, units: Sequence[Cpus]) -> None:
        self._loads += self._count(units)


def choose_seats(machine: Machine, units: Sequence[Cpus], count: int, width: int) -> list[Cpus]:
    """`count` masks of `width` units each. A wider domain is used once the smaller are full."""
    seating = _Seating(machine, units)
    free, masks = list(units), list[Cpus]()
    for depth in range(len(seating.address[units[0]]), -1, -1):
        seats = seating.spread(seating.cut(free, depth, width), count - len(masks))
        masks += [frozenset().union(*seat.units) for seat in seats]
        taken = {unit for seat in seats for unit in seat.units}
        seating.occupy(list(taken))
        free = [unit for unit in free if unit not in taken]
    return machine.in_order(masks)
