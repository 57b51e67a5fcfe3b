import re

import pytest

from mpiwhy.report.formats import FORMATS
from mpiwhy.results import timeline
from tests.support.judging import stored
from tests.support.reports import result_and_run


def test_queueing_over_time_adds_up_to_the_counters(tmp_path):
    _, run = result_and_run(stored("inflated-slots", tmp_path))
    loads = timeline.load_on(run.home, run.started, run.wall_s / 50, 50)
    queued_s = sum(t.total.queue_us for rank in run.home.ranks for t in rank.threads) / 1e6
    assert sum(load.queued for load in loads) * run.wall_s / 50 == pytest.approx(queued_s, 0.02)
    assert loads[25][:2] == pytest.approx((2, 3), abs=0.4)


@pytest.mark.parametrize(
    ("name", "phase"), [("abort", "run"), ("deadlock", "run"), ("endless-finalize", "finalize")]
)
def test_the_unfinished_phase_is_the_one_that_the_ranks_were_in(name, phase, tmp_path):
    text = FORMATS["text"].write(*result_and_run(stored(name, tmp_path)))
    assert re.findall(r"(\w+), unfinished", text) == [phase]


def test_a_rank_that_spins_is_running_in_mpi(tmp_path):
    _, run = result_and_run(stored("lammps-half-box", tmp_path))
    load = timeline.load_on(run.home, run.started, run.wall_s / 10, 10)[5]
    assert (load.running, load.in_mpi) == pytest.approx((2, 1), abs=0.15)
