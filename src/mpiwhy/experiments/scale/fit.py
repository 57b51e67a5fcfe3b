"""Which law a figure follows as the ranks grow, and what that predicts.

Each law is a few curves `a + b f(N)`, fitted on relative errors. A law is named only when the
data rule out all the others.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median

from mpiwhy import wording
from mpiwhy.results.metrics import Unit
from mpiwhy.results.schemas.scale import Estimate, Law

Shape = Callable[[float], float]
Sample = tuple[int, float]

FEWEST_SIZES = 3
LEAST_SPAN = 4
# Up to 7 ranks, a dissemination barrier connects every pair.
LEAST_RANKS_FOR_COUNTS = 8
MOST_SCATTER = 0.15  # of single runs about the curve; repeats allow somewhat more
MOST_CONSTANT_DRIFT = 0.35  # the growth over the sweep that may hide in the noise
# A few points can lie on a curve by luck, so some noise is assumed, worth this many runs.
_ASSUMED_RUNS = 3
_ASSUMED_NOISE: dict[Unit, float] = {"s": 0.05, "us": 0.05, "count": 0.02, "bytes": 0.02}
_UNREPEATED = 1.6  # times as much, where no size ran twice to show the real noise
# Below these, errors are absolute rather than relative.
_FLOOR: dict[Unit, float] = {"s": 0.01, "us": 1.0, "count": 4.0, "bytes": 2.0**20}
_EXACT = 1e-18
# Student's t for 99 %, two-sided, by degrees of freedom.
_T = {3: 5.84, 4: 4.60, 5: 4.03, 6: 3.71, 8: 3.36, 10: 3.17, 15: 2.95, 30: 2.75}


def _doubling_pairs(ranks: float) -> float:
    n = round(ranks)
    rounds = n.bit_length() - 1
    return (rounds << rounds) / 2 + n - (1 << rounds)


def _dissemination_pairs(ranks: float) -> float:
    n = round(ranks)
    distances = {min(1 << k, n - (1 << k)) for k in range((n - 1).bit_length())}
    return sum(n / 2 if 2 * distance == n else n for distance in distances)


_SHAPES: list[tuple[Law, Shape]] = [
    ("log", math.log2),
    ("linear", lambda n: n),
    ("nlogn", lambda n: n * math.log2(n)),
    ("quadratic", lambda n: n * (n - 1)),
    ("quadratic", lambda n: n * n),
]
_COUNT_SHAPES: list[tuple[Law, Shape]] = [
    ("log", lambda n: math.ceil(math.log2(n))),
    ("nlogn", lambda n: n * (math.log2(n) - 0.5)),
    # Between powers of two a barrier's pairs rise in steps, which can pass for a parabola.
    ("nlogn", _doubling_pairs),
    ("nlogn", _dissemination_pairs),
    # All pairs but those that a ring or a barrier connected in an earlier phase.
    ("quadratic", lambda n: n * (n - 3)),
    ("quadratic", lambda n: n * (n - 1 - math.log2(n))),
    ("quadratic", lambda n: n * (n - 2 * math.log2(n))),
]


class _Curve:
    """The best `a + b shape(N)` with b >= 0, by weighted least squares."""

    def __init__(
        self, law: Law, shape: Shape, samples: Sequence[Sample], weights: dict[int, float]
    ) -> None:
        self.law, self.shape = law, shape
        rows = [(weights[n], shape(n), y) for n, y in samples]
        self.weight = sum(w for w, _, _ in rows)
        self.mean_x = sum(w * x for w, x, _ in rows) / self.weight
        self.mean_y = sum(w * y for w, _, y in rows) / self.weight
        centred = [(w, x - self.mean_x, y - self.mean_y) for w, x, y in rows]
        self.spread_x = sum(w * x**2 for w, x, _ in centred)
        product = sum(w * x * y for w, x, y in centred)
        self.slope = max(0.0, product / self.spread_x) if self.spread_x else 0.0
        self.misfit = sum(w * (y - self.slope * x) ** 2 for w, x, y in centred)

    def at(self, ranks: float) -> float:
        return self.mean_y + self.slope * (self.shape(ranks) - self.mean_x)

    def error_at(self, ranks: float) -> float:
        """The standard error, for a noise of 1."""
        lever = (self.shape(ranks) - self.mean_x) ** 2 / self.spread_x if self.spread_x else 0
        return math.sqrt(1 / self.weight + lever)


@dataclass(frozen=True)
class Fit:
    law: Law
    curves: list[_Curve]  # the best, then the others that the range must cover
    margin: float  # in standard errors for a noise of 1

    def predict(self, ranks: float) -> Estimate:
        low = min(c.at(ranks) - self.margin * c.error_at(ranks) for c in self.curves)
        high = max(c.at(ranks) + self.margin * c.error_at(ranks) for c in self.curves)
        return Estimate(*(max(0.0, each) for each in (self.curves[0].at(ranks), low, high)))


@dataclass(frozen=True)
class Unclear:
    reason: str


def _power(exponent: float) -> Shape:
    return lambda n: math.pow(n, exponent)


def too_few(sizes: Sequence[int], unit: Unit) -> str | None:
    """Why no law can come from these sizes, whatever is measured."""
    if len(set(sizes)) < FEWEST_SIZES:
        return f"fitting a growth needs {FEWEST_SIZES} sizes or more, not {len(set(sizes))}"
    if max(sizes) < LEAST_SPAN * min(sizes):
        return f"the largest size must be at least {LEAST_SPAN} times the smallest"
    if unit == "count" and max(sizes) < LEAST_RANKS_FOR_COUNTS:
        return f"counts need a run of {LEAST_RANKS_FOR_COUNTS} ranks or more"
    return None


def fit(samples: Sequence[Sample], unit: Unit) -> Fit | Unclear:
    sizes = sorted({n for n, _ in samples})
    if reason := too_few(sizes, unit):
        return Unclear(reason)
    by_size = {size: [y for n, y in samples if n == size] for size in sizes}
    weights = {size: (median(by_size[size]) + _FLOOR[unit]) ** -2 for size in sizes}
    flat = _Curve("constant", lambda n: 0, samples, weights)
    shapes = _SHAPES + (_COUNT_SHAPES if unit == "count" else [])
    curves = [_Curve(law, shape, samples, weights) for law, shape in shapes]
    if unit == "count":
        if flat.misfit < _EXACT:
            return Fit("constant", [flat], 0.0)
        exact = [curve for curve in curves if curve.misfit < _EXACT]
        if len({curve.law for curve in exact}) == 1:
            return Fit(exact[0].law, exact, 0.0)

    curves.sort(key=lambda curve: curve.misfit)
    best, spare, repeats = curves[0], len(samples) - 2, len(samples) / len(sizes)
    if best.misfit / spare > MOST_SCATTER**2 * math.sqrt(repeats):
        falls = all(max(by_size[b]) < min(by_size[a]) for a, b in pairwise(sizes))
        return Unclear(
            "it falls as ranks are added" if falls else "no known curve fits these figures"
        )
    freedom = spare + _ASSUMED_RUNS
    assumed = _ASSUMED_NOISE[unit] * (_UNREPEATED if repeats == 1 else 1)
    variance = (best.misfit + _ASSUMED_RUNS * assumed**2) / freedom
    margin = _T[max(each for each in _T if each <= freedom)] * math.sqrt(variance)
    tolerated = best.misfit + margin**2

    if flat.misfit <= tolerated:
        log = next(curve for curve in curves if curve.shape is math.log2)
        means = [fmean(values) for values in by_size.values()]
        change = max(means) - min(means) + margin * flat.error_at(1)
        if unit == "count" or change > MOST_CONSTANT_DRIFT * (flat.mean_y + _FLOOR[unit]):
            return Unclear("its change is no larger than the variation between runs")
        return Fit("constant", [flat, log], margin)
    if spare < 2:
        return Unclear("three runs cannot tell one curve from another; add a size or --repeat")
    plausible = [curve for curve in curves if curve.misfit <= tolerated]
    if len(laws := list(dict.fromkeys(curve.law for curve in plausible))) > 1:
        return Unclear(
            f"{wording.series(laws)} growth fit about equally well; add a size or --repeat"
        )
    # The truth may lie between two laws, as N^1.5 does.
    powers = [_Curve(best.law, _power(tenths / 10), samples, weights) for tenths in range(1, 41)]
    if min(curve.misfit for curve in powers) < best.misfit - margin**2 / 2:
        return Unclear("another power of the number of ranks fits better than the known curves")
    as_good = [curve for curve in powers if curve.misfit <= best.misfit + margin**2 / 4]
    return Fit(best.law, plausible + as_good, margin)
