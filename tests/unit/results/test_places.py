import gzip

import pytest

from mpiwhy.recording.reader import read_files
from mpiwhy.recording.records import Place
from tests.support.judging import judged
from tests.support.pin_format import FORMATS


@pytest.fixture
def stuck():
    """Rank 1 of 4 is in MPI_Recv, and the others are in MPI_Barrier."""
    files = (FORMATS / "1-added" / "attached-to-slurm").glob("*.gz")
    return read_files([], {path.stem: gzip.decompress(path.read_bytes()) for path in files})


def test_the_odd_rank_comes_first(stuck):
    result, text = judged(stuck)
    groups = [(group["where"][0]["ranks"], group["state"]) for group in result["present"]]
    assert groups == [([1], "in MPI_Recv"), ([0, 2, 3], "in MPI_Barrier")]
    assert result["stood_still_s"] >= 1
    assert "No rank returned from the call that it was in" in text


@pytest.mark.parametrize(
    ("field", "value", "said"),
    [
        ("has_stayed", False, "a call that began while mpiwhy watched"),
        ("has_stayed", None, "for an unknown time"),
        ("others_cpu_s", 0.5, "beside a thread or process that works"),
        ("was_copying", True, "when last seen"),
    ],
)
def test_one_rank_that_may_move_is_enough_for_doubt(field, value, said, stuck):
    setattr(stuck.all(Place)[0], field, value)
    result, text = judged(stuck)
    assert result["stood_still_s"] is None
    assert said in text
    assert "stood still" not in text
