"""The figures from inside the run phase, in `compare` and `bisect`."""

from dataclasses import replace

import pytest

from mpiwhy.experiments.bisect import criteria
from mpiwhy.results.comparison import compare_series
from mpiwhy.results.metrics import RUN
from tests.support.simulated_runs import simulated
from tests.unit.experiments.test_compare import interleaved
from tests.unit.results.test_comparison import text_of


def run(compute=4.0, waiting=0.0, megabytes=100):
    base = simulated(seconds=compute + waiting)
    details = {
        "time_s.compute": compute,
        "time_s.waiting": waiting,
        "efficiency.parallel": compute / (compute + waiting),
        "peak_memory_bytes": megabytes << 20,
    }
    return replace(base, times=base.times | {RUN: compute + waiting}, details=details)


def compared(before, after):
    return " ".join(text_of(interleaved(lambda: before, lambda: after).comparison()).split())


def test_five_runs_prove_which_part_changed():
    text = compared(run(), run(compute=4.1, waiting=4.1))
    assert "What changed most: the time spent waiting for other ranks went from 0.00 s to 4.1 s." in text  # fmt: skip
    assert "efficiency.parallel 100% -> 50% less" in text
    assert ("time_s.compute" in text, "peak_memory_bytes 100 MB -> 100 MB" in text) == (False, True)


def test_more_memory_is_a_difference_unless_it_is_slight():
    assert compared(run(), run(megabytes=300)).startswith("mpiwhy: 1 difference, 1 for the worse")
    text = compared(run(), run(megabytes=102))
    assert text.startswith("mpiwhy: no difference found")
    assert "No part of the run phase changed by much." in text


def test_two_recordings_prove_nothing():
    text = " ".join(text_of(compare_series([run()], [run(2, 2)])).split())
    assert text.startswith("mpiwhy: the time spent computing went from 4.0 s to 2.0 s, which these")


def test_a_side_without_timing_is_said_to_lack_it():
    text = text_of(compare_series([replace(run(), details={})], [run()]))
    assert "not observed in A: where the run phase went." in text
    assert "No part" not in text


@pytest.mark.parametrize(
    ("metric", "bad", "said"),
    [
        ("time_s.waiting", run(waiting=1), "(0.00 s -> 1.0 s)"),
        ("efficiency.parallel", run(waiting=1), "(100% -> 80%)"),
        ("peak_memory_bytes", run(megabytes=150), "(100 MB -> 150 MB)"),
    ],
)
def test_bisect_follows_one_in_the_direction_that_is_worse(metric, bad, said):
    assert metric in set(criteria.names()) - set(criteria.followed_times())
    criterion, _ = criteria.tested_slowdown([([run()] * 5, [bad] * 5)], [metric], 0.025)
    assert criterion.description.endswith(said)
    assert criterion.weigh(run()) < 0 < criterion.weigh(bad)
    assert criterion.weigh(replace(run(), details={})) is None
    assert criteria.tested_slowdown([([bad] * 5, [run()] * 5)], [metric], 0.025) == (None, False)
