"""A speed-up and its interval, from batches of runs in random order.

If a change does nothing, shuffling alone decides which runs of a batch bear its name. So the number
of pairs that it loses has a known distribution, whatever the noise and however the machine drifts:
that of Mann and Whitney's U, summed over the batches. The interval is that test, inverted.
"""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations, count
from typing import NamedTuple

FIRST_RISK, RISK_RATIO = 0.025, 0.4
FEWEST_RUNS = 2  # of either line: one says nothing of its spread


class Shape(NamedTuple):
    """The runs of each line in a batch."""

    before: int
    after: int

    def cost(self, before_s: float, after_s: float) -> float:
        return self.before * before_s + self.after * after_s


class Batch(NamedTuple):
    before_s: list[float]
    after_s: list[float]


class Speedup(NamedTuple):
    value: float
    low: float
    high: float


def risks() -> Iterator[float]:
    """The chance of a false claim that each test in turn may take. They sum to under 5 %."""
    return (FIRST_RISK * RISK_RATIO**test for test in count())


def cheapest_shape(before_s: float, after_s: float, risk: float) -> Shape:
    """Of those in which winning every pair is proof. A slow line gets few runs."""

    def smallest(before: int) -> Shape:
        enough = (n for n in count(FEWEST_RUNS) if math.comb(before + n, n) * risk >= 1)
        return Shape(before, next(enough))

    shapes = map(smallest, range(FEWEST_RUNS, 8))
    return min(shapes, key=lambda shape: shape.cost(before_s, after_s))


@cache
def _orders_by_losses(shapes: tuple[Shape, ...]) -> Counter[int]:
    if not shapes:
        return Counter([0])
    before, after = shapes[0]
    orders: Counter[int] = Counter()
    for places in combinations(range(before + after), before):
        losses = sum(places) - math.comb(before, 2)
        for others, ways in _orders_by_losses(shapes[1:]).items():
            orders[losses + others] += ways
    return orders


def speedup(batches: Sequence[Batch], risk: float) -> Speedup:
    """Each end of the interval is wrong with a chance of at most `risk`.

    The shapes of all batches must have been chosen before the first was run.
    """
    ratios = sorted(b / a for batch in batches for b in batch.before_s for a in batch.after_s)
    orders = _orders_by_losses(tuple(Shape(*map(len, batch)) for batch in batches))
    allowed, beyond = risk * orders.total(), 0
    while (allowed := allowed - orders[beyond]) >= 0:
        beyond += 1
    low, high = (ratios[beyond - 1], ratios[-beyond]) if beyond else (0.0, math.inf)
    return Speedup(statistics.median(ratios), low, high)
