"""Many nodes and long runs, on generated recordings."""

import pytest

from mpiwhy.model.build.run import build_run
from tests.support.judging import judged, read_cluster


def test_one_faulty_node_of_many_is_named(tmp_path):
    result, text = judged(read_cluster(tmp_path, 256, confined={136}))
    (finding,) = result["findings"]
    assert finding["where"] == [{"job": 0, "hosts": ["node137"], "ranks": [272, 273]}]
    assert finding["cost_s"] == pytest.approx(10, rel=0.1)
    assert "512 ranks on node[001-256]" in text
    assert "on node137, 1 of 256 nodes" in text


@pytest.mark.parametrize(
    "confined", [range(255), range(0, 256, 2)], ids=["all but one", "every other"]
)
@pytest.mark.full
def test_equal_nodes_fold_onto_one_screen(confined, tmp_path):
    result, text = judged(read_cluster(tmp_path, 256, confined=set(confined)))
    assert len(result["findings"]) == 1
    assert result["findings"][0]["cost_s"] == pytest.approx(10, rel=0.1)
    assert len(text.splitlines()) <= 16
    assert max(map(len, text.splitlines())) <= 110
    assert "node[001-255]" in text or "128 of 256 nodes" in " ".join(text.split())


def test_a_day_fits_20_mb_and_a_kill_loses_no_total(tmp_path):
    day = 86_400.0
    recording = read_cluster(tmp_path, 1, ranks=128, threads=8, seconds=day, killed=True)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 20e6
    (job,) = build_run(recording).jobs
    assert sum(t.total.run_us for rank in job.ranks for t in rank.threads) == 1024 * day * 1e6
