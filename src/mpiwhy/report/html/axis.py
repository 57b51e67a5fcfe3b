"""An interval of time across the width of a chart."""

import math
from typing import NamedTuple


def round_step(length: float, most: int) -> float:
    """1, 2 or 5 times a power of ten, so that `length` holds at most so many."""
    power = 10.0 ** math.floor(math.log10(length / most))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if length / power / factor <= most)


class Axis(NamedTuple):
    start: float
    end: float

    def percent(self, time: float) -> float:
        return round(100 * max(0.0, min((time - self.start) / (self.end - self.start), 1.0)), 2)

    def ticks(self, most: int) -> list[tuple[float, str]]:
        length = self.end - self.start
        size, unit = (3600, "h") if length > 18_000 else (60, "min") if length > 300 else (1, "s")
        step = round_step(length / size, most)
        decimals = max(0, -math.floor(math.log10(step)))
        counts = range(math.ceil(self.start / size / step), int(self.end / size / step) + 1)
        return [(self.percent(n * step * size), f"{n * step:,.{decimals}f} {unit}") for n in counts]
