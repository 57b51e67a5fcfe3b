"""The price of a hand-off across cores: how it is timed, and what is made of it."""

import os
import threading

import pytest

from mpiwhy.agent.collectors import wakeups
from mpiwhy.analysis.wakeups import share_lost_apart
from mpiwhy.recording.records import RoundTrip, Row, Topology
from tests.support.jobs import TWO_CPUS
from tests.support.judging import judged, stored

TWO_CORES = Topology(["0,2", "1,3"], ["0-3"], {})


@pytest.mark.parametrize(
    ("trip_us", "together_us", "apart_us", "share"),
    [
        (60, 6, 60, 0.9),  # no work between the hand-offs
        (540, 6, 60, 0.1),
        (30, 6, 60, 0.9),  # quicker than what was timed, yet never all of the time
        (540, 2, 5, 3 / 540),
        (60, 9, 8, 0),
    ],
)
def test_the_share_that_is_lost(trip_us, together_us, apart_us, share):
    empty = RoundTrip(together_us, apart_us)
    assert share_lost_apart(1e6 / trip_us, empty) == pytest.approx(share)


def test_the_cost_rests_on_what_the_node_timed(tmp_path):
    """With the fix, this job took 1.7 s."""
    result, text = judged(stored("service-thread", tmp_path))
    assert 1 / 1.5 < result["findings"][0]["cost_s"] / (result["wall_s"] - 1.7) < 1.5
    assert "On this node a round trip" in text


def test_a_cost_without_a_timing_says_what_it_assumes(tmp_path):
    recording = stored("service-thread", tmp_path)
    recording.streams[0].all(RoundTrip).clear()
    result, text = judged(recording)
    assert result["findings"][0]["cost_s"] == pytest.approx(200_000 * 12e-6, rel=0.1)
    assumed = (
        "assumes that a round trip with no work in it takes 12 µs on one core, and 24 µs across two"
    )
    assert assumed in " ".join(text.split())


@pytest.mark.parametrize(
    ("processes", "cpus"),
    [
        ([[(5000, 0), (5000, 1)]], {0, 1}),
        ([[(5000, 0), (1001, 1), (5000, 3)]], {0, 3}),
        ([[(5000, 0), (5000, 0)]], set()),
        ([[(5000, 0), (5000, 2)]], set()),  # one core
        ([[(5000, 0), (10, 1)]], set()),
        ([[(5000, 0), (5000, -1)]], set()),
        ([[(5000, 0)], [(5000, 1)]], set()),
    ],
)
def test_which_cpus_are_timed(processes, cpus):
    rows = [[Row(sleeps=sleeps, cpu=cpu) for sleeps, cpu in each] for each in processes]
    assert wakeups.cpus_of_a_pair_apart(rows, TWO_CORES) == cpus


@pytest.mark.parametrize(
    ("cpus", "most_s", "is_timed"),
    [
        (TWO_CPUS, 60, True),
        (TWO_CPUS, 0, False),
        ([TWO_CPUS[0], 8191], 60, False),
        ([8191, TWO_CPUS[0]], 60, False),
    ],
)
def test_timing_leaves_nothing_behind(cpus, most_s, is_timed, monkeypatch):
    def held():
        return os.sched_getaffinity(0), threading.enumerate(), os.listdir("/proc/self/fd")

    monkeypatch.setattr(wakeups, "MOST_S", most_s)
    before = held()
    assert (wakeups.time_round_trip(*cpus) is not None) == is_timed
    assert held() == before
