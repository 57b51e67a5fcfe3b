import pytest

from mpiwhy.recording.reader import read_directories
from mpiwhy.report.html import charts, cores
from mpiwhy.report.html.page import html_of
from tests.support.generated import write_cluster
from tests.support.reports import result_and_run


def test_equal_nodes_and_ranks_are_folded_and_the_odd_ones_shown(tmp_path):
    write_cluster(tmp_path, 12, ranks=8, threads=2, seconds=20.0, confined={7})
    result, run = result_and_run(read_directories([str(tmp_path)]))
    (odd, usual), left_out = cores.pictures(result, run.nodes)
    assert (odd.hosts, odd.rules, len(usual.hosts)) == (["node008"], ["confined-threads"], 11)
    assert [(c.state, c.ranks, round(c.threads)) for c in cores.domains(odd)[0][1][:2]] == [
        ("crowded", "rank 56", 2),
        ("idle", "", 0),
    ]
    assert ({core.state for core in cores.domains(usual)[0][1]}, left_out) == ({"busy"}, set())
    late = run.jobs[0].ranks[50]
    late.timestamps = late.timestamps._replace(init_left=late.timestamps.init_left + 5)
    (chart,) = charts.timelines(result, run)
    assert {row.label: row.rank.number for row in chart.rows}["48-50"] == 50


@pytest.mark.full
def test_the_page_of_8192_ranks_is_small(tmp_path):
    write_cluster(tmp_path, 256, confined={7})
    page = html_of(*result_and_run(read_directories([str(tmp_path)])))
    assert len(page.encode()) < 500_000
    assert "node[001-007,009-256]" in page
