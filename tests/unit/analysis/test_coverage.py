import pytest

from mpiwhy.analysis.coverage import _hosts_meant
from mpiwhy.model.build.run import build_run
from mpiwhy.recording.reader import read_directories
from tests.support.generated import write_cluster
from tests.support.judging import judged, read_cluster


def test_a_missing_file_is_missing_ranks(tmp_path):
    write_cluster(tmp_path, 3, ranks=2, threads=2, seconds=20.0)
    next(tmp_path.glob("*node002*")).unlink()
    result, text = judged(read_directories([str(tmp_path)]))
    assert [gap["what"] for gap in result["not_observed"]] == ["ranks 2-3"]
    assert "no problem found" not in text


@pytest.mark.parametrize("option", ["-H", "--host", "-hosts", "-hostlist", "-w", "--nodelist"])
def test_each_option_that_lists_hosts_is_read(option, tmp_path):
    run = build_run(read_cluster(tmp_path, 1))
    assert _hosts_meant(run, ["mpiexec", option, "a,b", "./app"], {}) == ["a", "b"]
