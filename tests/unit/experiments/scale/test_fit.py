"""Growth laws, on exact counts and on seeded noise around a known truth."""

import math
import random
from itertools import combinations

import pytest

from mpiwhy.experiments.scale.fit import Fit, Unclear, fit

SHAPES = {
    "constant": lambda n: 0,
    "log": math.log2,
    "linear": lambda n: n,
    "nlogn": lambda n: n * math.log2(n),
    "quadratic": lambda n: n * (n - 1),
}
SWEEPS = 200


def all_pairs(n):
    return n * (n - 1) // 2


def doubling_barrier(n):
    core = 1 << (n.bit_length() - 1)
    return core * (core.bit_length() - 1) // 2 + n - core


def dissemination_barrier(n):
    steps = [1 << k for k in range((n - 1).bit_length())]
    return len({frozenset((rank, (rank + step) % n)) for rank in range(n) for step in steps})


def counted(truth, sizes):
    return fit([(n, truth(n)) for n in sizes], "count")


@pytest.mark.parametrize("sizes", [(2, 4, 8), (2, 4, 8, 16), (4, 8, 16), (1, 3, 7, 12), (3, 6, 12)])
def test_all_pairs_are_quadratic(sizes):
    found = counted(all_pairs, sizes)
    assert found.law == "quadratic"
    assert found.predict(8000) == pytest.approx([all_pairs(8000)] * 3)


@pytest.mark.parametrize(
    "earlier", [doubling_barrier, dissemination_barrier, lambda n: n - 1, lambda n: n == 16]
)
def test_all_pairs_but_those_of_an_earlier_phase_are_quadratic(earlier):
    found = counted(lambda n: all_pairs(n) - earlier(n), (2, 4, 8, 16))
    assert found.law == "quadratic"
    _, low, high = found.predict(8000)
    assert low * 0.99 <= all_pairs(8000) - earlier(8000) <= high * 1.01


@pytest.mark.parametrize("barrier", [doubling_barrier, dissemination_barrier])
def test_a_barrier_is_nlogn_and_at_no_sizes_quadratic(barrier):
    assert counted(barrier, (2, 4, 8)).law == counted(barrier, (2, 4, 8, 16)).law == "nlogn"
    for length in (3, 4):
        for sizes in combinations(range(1, 17), length):
            found = counted(barrier, sizes)
            assert isinstance(found, Unclear) or found.law != "quadratic", sizes


@pytest.mark.parametrize(
    ("truth", "law"),
    [
        (lambda n: 0, "constant"),
        (lambda n: 2, "constant"),
        (lambda n: n - 1, "linear"),
        (math.log2, "log"),
    ],
)
def test_other_exact_counts(truth, law):
    found = counted(truth, (2, 4, 8))
    assert (found.law, found.predict(1024).value) == (law, pytest.approx(truth(1024)))


@pytest.mark.parametrize(
    ("sizes", "truth", "reason"),
    [
        ((2, 16, 2, 16), all_pairs, "3 sizes"),
        ((14, 15, 16), all_pairs, "4 times"),
        ((1, 2, 4), all_pairs, "8 ranks"),
        ((2, 4, 8, 16), lambda n: 1600 / n, "falls"),
        ((2, 4, 8, 16, 32), lambda n: n**3, "fit"),
    ],
)
def test_unclear_says_why(sizes, truth, reason):
    assert reason in counted(truth, sizes).reason


def simulate(law, sizes, noise):
    """The shares of sweeps that name the law, name another, and give a range that misses."""
    seeded = random.Random(f"{law} {sizes} {noise}")
    shape, right, wrong, missed = SHAPES[law], 0, 0, 0
    for _ in range(SWEEPS):
        slope = 0.3 * seeded.uniform(1, 20) / (shape(16) or 1)
        samples = [(n, (0.3 + slope * shape(n)) * seeded.lognormvariate(0, noise)) for n in sizes]
        if isinstance(found := fit(samples, "s"), Fit):
            _, low, high = found.predict(8000)
            right += found.law == law
            wrong += found.law != law
            missed += not low <= 0.3 + slope * shape(8000) <= high
    return right / SWEEPS, wrong / SWEEPS, missed / SWEEPS


@pytest.mark.parametrize("law", SHAPES)
@pytest.mark.parametrize(("sizes", "least"), [((2, 4, 8, 16), 0.65), ((2, 4, 8, 16, 32, 64), 0.95)])
def test_repeated_quiet_runs_give_the_law_and_a_range_that_holds(law, sizes, least):
    right, wrong, missed = simulate(law, sizes * 3, 0.05)
    assert right >= least
    assert wrong <= 0.01
    assert missed <= 0.03


@pytest.mark.parametrize("law", SHAPES)
@pytest.mark.parametrize("sizes", [(2, 4, 8), (2, 4, 8, 16), (2, 4, 8, 16) * 3])
@pytest.mark.parametrize("noise", [0.05, 0.15, 0.4])
def test_noise_gives_no_false_confidence(law, sizes, noise):
    _, wrong, missed = simulate(law, sizes, noise)
    assert max(wrong, missed) <= 0.06
