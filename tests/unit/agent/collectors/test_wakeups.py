import os
import threading

import pytest

from mpiwhy.agent.collectors import wakeups
from mpiwhy.recording.records import Row, Topology
from tests.support.jobs import TWO_CPUS

TWO_CORES = Topology(["0,2", "1,3"], ["0-3"], {})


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
