from mpiwhy.model.run import Timestamps
from mpiwhy.phases import Timestamp


def test_a_rank_has_each_timestamp_that_is_stored():
    assert Timestamps._fields == tuple(Timestamp)
