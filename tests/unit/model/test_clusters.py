"""Many nodes, skewed clocks and long runs, on generated recordings."""

import pytest

from mpiwhy.analysis.coverage import _hosts_meant
from mpiwhy.launchers.files import sources
from mpiwhy.model.build.run import build_run
from mpiwhy.recording import records
from mpiwhy.recording.directories import read_directories
from tests.support.generated import write_cluster
from tests.support.judging import judged, stored


def cluster(tmp_path, nodes, **options):
    options = {"ranks": 2, "threads": 2, "seconds": 20.0, **options}
    return read_directories([str(write_cluster(tmp_path, nodes, **options))])


def test_one_faulty_node_of_many_is_named(tmp_path):
    result, text = judged(cluster(tmp_path, 256, confined={136}))
    (finding,) = result["findings"]
    assert finding["where"] == [{"job": 0, "hosts": ["node137"], "ranks": [272, 273]}]
    assert finding["cost_s"] == pytest.approx(10, rel=0.1)
    assert "512 ranks on node[001-256]" in text
    assert "on node137, 1 of 256 nodes" in text


@pytest.mark.parametrize(
    "confined", [range(255), range(0, 256, 2)], ids=["all but one", "every other"]
)
def test_equal_nodes_fold_onto_one_screen(confined, tmp_path):
    result, text = judged(cluster(tmp_path, 256, confined=set(confined)))
    assert len(result["findings"]) == 1
    assert result["findings"][0]["cost_s"] == pytest.approx(10, rel=0.1)
    assert len(text.splitlines()) <= 16
    assert max(map(len, text.splitlines())) <= 110
    assert "node[001-255]" in text or "128 of 256 nodes" in " ".join(text.split())


@pytest.mark.parametrize("errors", [{1: 3600.0}, {1: -0.3, 2: 0.4}, {0: 12.0}])
def test_wall_clocks_that_disagree_do_not_distort_phases(errors, tmp_path):
    true = judged(cluster(tmp_path / "true", 3))[0]["jobs"]
    skewed = judged(cluster(tmp_path / "skewed", 3, clock_errors=errors))[0]["jobs"]
    assert len(skewed) == 1
    assert skewed[0]["phases_s"] == pytest.approx(true[0]["phases_s"], abs=0.001)


def test_a_skew_against_a_launcher_with_no_rank_beside_it(tmp_path):
    true = judged(stored("two-nodes-srun", tmp_path))[0]["jobs"][0]["phases_s"]
    recording = stored("two-nodes-srun", tmp_path)
    for node in recording.all(records.Node):
        node.wall_clock += {"node2": 100, "node3": -50}.get(node.host, 0)
    skewed = judged(recording)[0]["jobs"][0]["phases_s"]
    assert skewed == pytest.approx({**true, "launch": None, "exit": None}, abs=0.05)


def test_a_missing_file_is_missing_ranks(tmp_path):
    write_cluster(tmp_path, 3, ranks=2, threads=2, seconds=20.0)
    next(tmp_path.glob("*node002*")).unlink()
    result, text = judged(read_directories([str(tmp_path)]))
    assert [gap["what"] for gap in result["not_observed"]] == ["ranks 2-3"]
    assert "no problem found" not in text


def test_a_day_fits_20_mb_and_a_kill_loses_no_total(tmp_path):
    day = 86_400.0
    recording = cluster(tmp_path, 1, ranks=128, threads=8, seconds=day, killed=True)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 20e6
    (job,) = build_run(recording).jobs
    assert sum(t.total.run_us for rank in job.ranks for t in rank.threads) == 1024 * day * 1e6


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("a:4,b", ["a", "b"]),
        ("node[08-10,12],login", ["node08", "node09", "node10", "node12", "login"]),
        ("r[1-2]n[1-2]", ["r1n1", "r1n2", "r2n1", "r2n2"]),
    ],
)
def test_lists_of_hosts(text, hosts):
    assert sources.hosts_in_list(text) == hosts


def test_an_absurd_list_of_hosts_is_cut_short():
    assert len(sources.hosts_in_list("n[1-999999999]x[1-999999999]")) == sources.MOST_HOSTS


def test_files_as_people_save_them():
    hosts = sources.without_comments("\ufeffa slots=2\r\n\r\n# title\r\n  me@b:4 # last\r\n")
    assert sources.hosts_in_file(hosts) == ["a", "b"]
    entries = sources.without_comments("\ufeffa=1\r\n\r\n# b = 2\r\n\tc  =  x y \r\n--mca d 4\r\n")
    assert sources.parameters(entries) == [(1, "a", "1"), (4, "c", "x y"), (5, "d", "4")]


def test_old_line_ends_and_quoted_values():
    entries = sources.without_comments('a = "x,y"\rb = 1\r')
    assert sources.parameters(entries) == [(1, "a", "x,y"), (2, "b", "1")]


@pytest.mark.parametrize("option", ["-H", "--host", "-hosts", "-hostlist", "-w", "--nodelist"])
def test_each_option_that_lists_hosts_is_read(option, tmp_path):
    run = build_run(cluster(tmp_path, 1))
    assert _hosts_meant(run, ["mpiexec", option, "a,b", "./app"], {}) == ["a", "b"]
