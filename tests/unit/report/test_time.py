"""Where the time went, on the page, in Markdown and in the trace."""

import json
import re

import pytest
from msgspec.structs import replace

from mpiwhy.analysis.time.account import TimeSplit
from mpiwhy.redaction.recording import redact
from mpiwhy.report import perfetto
from mpiwhy.report.github import annotations_of
from mpiwhy.report.html import charts, cores
from mpiwhy.report.html.page import html_of
from mpiwhy.report.html.time_map import HEIGHT, layers
from mpiwhy.report.markdown import markdown_of
from mpiwhy.report.phrases import time_tables
from mpiwhy.results.time_map import PARTS, MapRow, mean_shares, steps_of, time_map
from tests.support.escapes import GITHUB, OBEYED
from tests.support.generated_timings import Program
from tests.support.judging import read_cluster, stored
from tests.support.reports import HOSTILE, renamed, result_and_run

WRITERS = (html_of, markdown_of, perfetto.trace_of)


@pytest.fixture(scope="module")
def half_box(tmp_path_factory):
    return result_and_run(stored("lammps-half-box", tmp_path_factory.mktemp("box")))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    program = Program(steps=4, slow_ranks={77: 3.0, 30: 0.1}, most_instants=128)
    folder = tmp_path_factory.mktemp("cluster")
    return result_and_run(read_cluster(folder, 12, ranks=8, threads=1, program=program))


@pytest.mark.parametrize("name", ["serial-stage", "slow-output", "small-mpi-io", "thrash"])
def test_a_row_over_time_adds_up_to_the_rank_s_totals(name, tmp_path):
    result, run = result_and_run(stored(name, tmp_path))
    for row in time_map(result, run.jobs[0], 32, 50).rows:
        assert mean_shares(row.steps) == pytest.approx(row.total, abs=0.02)


@pytest.mark.parametrize(("has_died", "afterwards"), [(True, "unknown"), (False, "waiting")])
def test_a_rank_that_computes_then_calls_mpi_then_ends_early(has_died, afterwards, tmp_path):
    rank = result_and_run(stored("serial-stage", tmp_path))[1].jobs[0].ranks[0]
    timed = rank.mpi_process.timed
    timed.clock_offset = 0.0
    timed.record = replace(
        timed.record, since=10.0, until=12.0, mpi_shares=b"\0\xff", io_shares=b"\0\0"
    )
    rank.timestamps = rank.timestamps._replace(finalize_entered=None if has_died else 12.0)
    split = TimeSplit(1.0, 0.75 + (not has_died), 0.25, unknown=float(has_died))
    steps = steps_of(rank, split, [10.0, 11.0, 12.0, 13.0])
    assert [{part: share for part, share in step.items() if share} for step in steps] == [
        {"compute": 1},
        {"waiting": 0.75, "communication": 0.25},
        {afterwards: 1},
    ]


def test_bands_do_not_hide_the_culprit_or_an_idle_rank(cluster):
    result, run = cluster
    rows = time_map(result, run.jobs[0], 8, 10).rows
    apart = {row.role: row for row in rows if row.is_apart}
    assert [apart[role].ranks[0].rank for role in ("culprit", "unusual")] == [77, 30]
    computing = [apart[role].total["compute"] for role in ("culprit", "typical", "unusual")]
    assert computing == pytest.approx([1, 1 / 3, 1 / 30], abs=0.03)
    assert [rank.rank for row in rows[3:] for rank in row.ranks] == [*range(96)]
    assert len(rows) == 3 + 8


def test_layers_are_drawn_from_the_tallest_down():
    nothing = dict.fromkeys(PARTS, 0.0)
    steps = [nothing | {"compute": 1.0}, nothing | {"compute": 0.25, "waiting": 0.75}]
    assert layers(MapRow([], "", False, nothing, steps)) == [
        ("waiting", f"M0 {HEIGHT}v-{HEIGHT}h2V{HEIGHT}z"),
        ("compute", f"M0 {HEIGHT}v-{HEIGHT}h1v{HEIGHT * 3 // 4}h1V{HEIGHT}z"),
    ]


def test_a_spinning_rank_is_not_drawn_as_busy(half_box):
    result, run = half_box
    (picture,), _ = cores.pictures(result, run.nodes)
    states = {core.ranks: core.state for core in cores.domains(picture)[0][1]}
    assert states == {"rank 0": "busy", "rank 1": "spinning"}
    assert '<polygon class="spinning"' in html_of(result, run)


def test_without_timings_the_load_is_not_called_work(tmp_path):
    page = html_of(*result_and_run(read_cluster(tmp_path, 1, program=None)))
    assert re.findall(r'<polygon class="(\w+)"', page) == ["queued", "running"]
    assert "whether they work or spin" in page
    assert time_tables.TITLE not in page.partition("<body>")[2]


@pytest.mark.parametrize("write", WRITERS)
def test_every_format_has_the_facts(write, half_box):
    (job,), text = half_box[0].jobs, write(*half_box)
    expected = ["Parallel efficiency", f"{job.efficiency.load_balance:.0%}", "Peak memory"]
    expected += [job.call_sites[1].site, job.files[-1].name, "waiting for other ranks"]
    expected += [*half_box[0].findings[0].code, "% outside MPI", "culprit"]
    assert [each for each in expected if each not in text] == []


def test_an_annotation_has_the_bars_the_culprits_and_the_code(half_box):
    text = annotations_of(half_box[0].findings, [], [], [])
    assert re.search(r"rank 1: \d+%25 outside MPI; waiting.*Look at rank 0.*Code: LAMMPS", text)


def test_the_trace_has_what_each_rank_mostly_did(half_box):
    events = json.loads(perfetto.trace_of(*half_box))["traceEvents"]
    names = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    longest = sorted((e for e in events if e.get("cat") == "time"), key=lambda e: -e["dur"])[:2]
    assert {names[each["tid"]]: each["name"] for each in longest} == {
        "rank 0 (culprit), mostly": "computing",
        "rank 1, mostly": "waiting for other ranks",
    }


def test_a_huge_trace_keeps_the_culprit_s_node(cluster, monkeypatch):
    monkeypatch.setattr(perfetto, "MOST_RANKS", 16)
    trace = perfetto.trace_of(*cluster)
    assert "rank 77, phases" in trace
    assert trace.count(", phases") <= 5 * 8
    assert "of 12 nodes are shown" in trace


def test_the_load_of_many_nodes_is_estimated_from_some(cluster, monkeypatch):
    (exact,) = charts.load_charts(cluster[1])
    monkeypatch.setattr(charts, "MOST_RANKS_READ", 16)
    (estimate,) = charts.load_charts(cluster[1])
    assert estimate.title == "All 12 nodes, estimated from 3 of them"
    assert (estimate.running, estimate.cpus) == (exact.running, 96)


@pytest.mark.parametrize("write", WRITERS)
def test_names_of_files_and_code_stay_text(write, tmp_path):
    text = write(
        *result_and_run(renamed(stored("slow-output", tmp_path), {"slow_output": HOSTILE}))
    )
    assert "onerror" in text
    assert not OBEYED.search(text)
    if write is not perfetto.trace_of:
        assert "<img" not in (GITHUB.render(text) if write is markdown_of else text)


@pytest.mark.parametrize(
    ("name", "path"), [("slow-output", "slow_output.dat"), ("uneven-script", "uneven_script.py")]
)
def test_redaction_hides_the_paths_of_files_and_scripts(name, path, tmp_path):
    recording = renamed(stored(name, tmp_path), {path: f"fusion/{path}"})
    plain, redacted = result_and_run(recording), result_and_run(redact(recording))
    for write in WRITERS:
        assert "fusion" in write(*plain)
        assert "fusion" not in write(*redacted)
