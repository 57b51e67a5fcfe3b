"""The price of a hand-off across cores: what is made of it."""

import pytest

from mpiwhy.analysis.wakeups import share_lost_apart
from mpiwhy.recording.records import RoundTrip
from tests.support.judging import judged, stored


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
