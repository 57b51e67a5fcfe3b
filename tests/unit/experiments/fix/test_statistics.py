"""Whole searches on a simulated machine: how often they are wrong, and what they cost."""

import math
import statistics

import pytest

from mpiwhy.experiments.stats import Batch, Shape, cheapest_shape, speedup
from tests.support.simulated_machine import NOISES, Job, one_fault, simulate

SEARCHES = 1000
NOISY = [name for name in NOISES if name != "none"]


def searches(jobs, noise, count=SEARCHES, **options):
    return [simulate(jobs, noise, seed, **options)[0] for seed in range(count)]


@pytest.mark.parametrize("candidates", [1, pytest.param(6, marks=pytest.mark.full)])
@pytest.mark.parametrize("noise", NOISY)
def test_a_change_of_nothing_is_called_a_gain_in_at_most_5_percent(noise, candidates):
    """The worst case: the finding always seems gone, and no budget ends the search."""
    jobs = one_fault(cure=Job(10), **{f"same{n}": Job(10) for n in range(candidates)})
    results = searches(jobs, noise, budget_s=1e9)
    assert sum(any(trial.interval for trial in r.trials) for r in results) > SEARCHES / 2
    assert sum(result.best is not None for result in results) <= 0.05 * SEARCHES


@pytest.mark.parametrize("noise", NOISY)
@pytest.mark.parametrize("gain", [1.8, 8])
def test_a_large_gain_is_proven_cheaply_and_its_interval_holds_it(gain, noise):
    results = searches(one_fault(idle=Job(10), fix=Job(10 / gain)), noise, 200)
    proven = [r.best for r in results if r.best and r.best.argv == ["fix"]]
    assert len(proven) >= 0.9 * len(results)
    assert sum(b.interval[0] <= gain <= b.interval[1] for b in proven) >= 0.9 * len(proven)
    assert statistics.median(r.search_s / r.wall_s for r in results) <= 12
    assert max(r.search_s / r.wall_s for r in results) < 30


@pytest.mark.parametrize(("gain", "shape"), [(20, Shape(2, 8)), (1.8, Shape(3, 5))])
def test_the_slower_the_original_the_fewer_runs_it_gets(gain, shape):
    assert cheapest_shape(gain, 1, 0.025) == shape


def test_the_interval_agrees_with_the_table_of_mann_and_whitneys_u():
    """For 5 and 6 runs, its critical value at a one-sided 2.5 % is 3."""
    before, after = [11, 13, 17, 19, 23], [2, 3, 5, 7, 8, 9]
    ratios = sorted(b / a for b in before for a in after)
    assert speedup([Batch(before, after)], 0.025)[1:] == (ratios[3], ratios[-4])


def test_too_few_runs_prove_nothing_however_large_the_gain():
    assert speedup([Batch([100, 100], [1, 1, 1])], 0.025) == (100, 0, math.inf)
