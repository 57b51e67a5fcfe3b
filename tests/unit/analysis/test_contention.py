from types import SimpleNamespace

import pytest

from mpiwhy.analysis.contention import is_pinned_briefly
from mpiwhy.model.run import Timestamps

TIMES = Timestamps(init_entered=2, init_left=5, finalize_entered=8, finalize_left=9)


@pytest.mark.parametrize(
    ("readings", "passes"),
    [
        pytest.param({2.0: "0-1", 2.2: "0", 2.4: "0-1"}, True, id="brief, in Init"),
        pytest.param({8.0: "0-1", 8.2: "0", 8.4: "0-1"}, True, id="brief, in Finalize"),
        pytest.param({2.0: "0-1", 2.8: "0", 3.6: "0-1"}, False, id="long, in Init"),
        pytest.param({1.9: "0", 2.2: "0", 2.4: "0-1"}, False, id="from the launch"),
        pytest.param({8.0: "0-1", 8.2: "0", 8.4: "0"}, False, id="never released"),
        pytest.param({1.0: "0-1", 1.2: "0", 1.4: "0-1"}, False, id="before Init"),
        pytest.param({6.0: "0-1", 6.2: "0", 6.4: "0-1"}, False, id="in the run"),
        pytest.param({9.0: "0-1", 9.2: "0", 9.4: "0-1"}, False, id="after Finalize"),
    ],
)
def test_only_a_brief_pin_inside_init_or_finalize_is_passed_over(readings, passes):
    rows = [SimpleNamespace(cpus=cpus) for cpus in readings.values()]
    thread = SimpleNamespace(times=list(readings), rows=rows)
    assert is_pinned_briefly(TIMES, thread, frozenset({0}), thread.times[1]) == passes
