"""Simulated jobs, in which it is known who waited for whom and what that cost."""

from statistics import fmean

import pytest

from mpiwhy.recording import reader
from mpiwhy.recording.records import Status
from tests.support.generated import host_name, simulate
from tests.support.generated_timings import Program
from tests.support.judging import judged, read_cluster

SECONDS = 20.0
NOISY = Program(step_noise=0.03, rank_noise=0.03, communication=0.1, most_instants=128)
SMALL, LARGE = (8, 16), (32, 128)  # nodes, and ranks on each
FULL = pytest.mark.full
SIZES = pytest.mark.parametrize(
    "size", [pytest.param(SMALL, id="128"), pytest.param(LARGE, id="4096", marks=FULL)]
)
PATTERNS = pytest.mark.parametrize("halo", [False, True], ids=["collectives", "neighbours"])


def result_of(program, size, tmp_path, **options):
    nodes, ranks = size
    options |= {"ranks": ranks, "threads": 1, "seconds": SECONDS, "program": program}
    result, _ = judged(read_cluster(tmp_path, nodes, **options))
    assert result["not_observed"] == []
    return result


def saved_s(program, size, run_s, **corrected):
    """By the corrected program, which keeps its noise and shares the same work out evenly."""

    def work_s(each):
        simulation = simulate(each, *size, SECONDS)
        return fmean(map(simulation.work_s, range(simulation.size)))

    return run_s * (1 - work_s(program) / work_s(program._replace(**corrected)))


@pytest.mark.parametrize(
    ("size", "halo", "noise"),
    [
        (LARGE, False, 0.03),
        (SMALL, True, 0.03),
        pytest.param(LARGE, True, 0.03, marks=FULL),
        pytest.param(LARGE, False, 0.05, marks=FULL),
        pytest.param(LARGE, True, 0.05, marks=FULL),
    ],
    ids=str,
)
def test_noise_among_equal_ranks_is_no_imbalance(size, halo, noise, tmp_path):
    program = NOISY._replace(halo=halo, step_noise=noise, rank_noise=noise)
    result = result_of(program, size, tmp_path)
    assert (result["findings"], result["verdict"]) == ([], "healthy")
    assert result["jobs"][0]["time_s"]["waiting"] > 0.04 * SECONDS  # it is still accounted for


@SIZES
@PATTERNS
def test_one_slow_rank_is_the_culprit(size, halo, tmp_path):
    slow = size[0] * size[1] * 2 // 3
    program = NOISY._replace(halo=halo, slow_ranks={slow: 1.8})
    result = result_of(program, size, tmp_path)
    (finding,), run_s = result["findings"], result["jobs"][0]["phases_s"]["run"]
    assert (finding["rule"], finding["severity"]) == ("load-imbalance", "problem")
    assert (finding["cause"], finding["culprits"]) == ("uneven-work", [slow])
    assert finding["code"][0].startswith("compute_forces at solver.c:")
    assert finding["cost_s"] == pytest.approx(saved_s(program, size, run_s, slow_ranks={}), rel=0.2)


@SIZES
@PATTERNS
def test_a_slow_node_is_named(size, halo, tmp_path):
    program, ranks = NOISY._replace(halo=halo, slow_nodes={5: 1.8}), size[1]
    result = result_of(program, size, tmp_path)
    (finding,), run_s = result["findings"], result["jobs"][0]["phases_s"]["run"]
    assert (finding["cause"], finding["culprits"]) == ("slow-node", [*range(5 * ranks, 6 * ranks)])
    assert host_name(5) in finding["summary"]
    assert finding["cost_s"] == pytest.approx(saved_s(program, size, run_s, slow_nodes={}), rel=0.2)


@SIZES
def test_lateness_that_wanders_is_found(size, tmp_path):
    program = NOISY._replace(wandering=2.5, steps=64)
    result = result_of(program, size, tmp_path)
    (finding,), run_s = result["findings"], result["jobs"][0]["phases_s"]["run"]
    assert (finding["cause"], finding["evidence"]["wanders"]) == ("uneven-work", True)
    assert finding["cost_s"] == pytest.approx(saved_s(program, size, run_s, wandering=1), rel=0.2)


@pytest.mark.parametrize("size", [SMALL, pytest.param(LARGE, marks=FULL)], ids=["128", "4096"])
@pytest.mark.parametrize("error_s", [0.0004, 0.003, 0.04, 180.0])
@pytest.mark.parametrize("halo", [False, pytest.param(True, marks=FULL)])
def test_wrong_clocks_turn_no_communication_into_imbalance(size, error_s, halo, tmp_path):
    """In steps of 4 ms, of which half is communication."""
    program = Program(rounds=151, halo=halo, communication=1.0, most_instants=128)
    errors = {node: error_s * (node * 5 % 7 - 3) / 3 for node in range(1, size[0])}
    result = result_of(program, size, tmp_path, clock_errors=errors)
    assert [(each["rule"], each["cause"]) for each in result["findings"]] == [
        ("communication-bound", "large-messages")
    ]
    time_s = result["jobs"][0]["time_s"]
    assert time_s["communication"] == pytest.approx(time_s["compute"], rel=0.1)


@pytest.mark.parametrize("queued", [0.09, 0.11, 0.2])
def test_some_waiting_for_a_cpu_does_not_hide_the_messages(queued, tmp_path):
    result = result_of(Program(communication=4.0, queued=queued), (1, 2), tmp_path)
    (finding,), time_s = result["findings"], result["jobs"][0]["time_s"]
    assert (finding["rule"], finding["severity"]) == ("communication-bound", "problem")
    assert time_s["queued"] == pytest.approx(queued * SECONDS, rel=0.1)
    assert finding["cost_s"] < time_s["communication"] - 0.7 * time_s["queued"]


@pytest.mark.parametrize(("communication", "verdict"), [(4.0, "unknown"), (0.1, "healthy")])
def test_where_waiting_for_a_cpu_could_explain_them_neither_is_blamed(
    communication, verdict, tmp_path
):
    program = Program(communication=communication, queued=0.11)
    options = {"ranks": 16, "threads": 1, "seconds": SECONDS, "program": program}
    result, _ = judged(read_cluster(tmp_path, 1, **options))
    assert (result["findings"], result["verdict"]) == ([], verdict)


def test_a_file_that_is_read_coarsely_gives_the_same_account(tmp_path, monkeypatch):
    """Of a large recording, only the last status of each process is decoded."""
    whole = read_cluster(tmp_path, 1, ranks=300, threads=1, seconds=3.0)
    monkeypatch.setattr(reader, "DETAIL_BYTES", 1)
    coarse = reader.read_directories([str(tmp_path)])
    assert len(coarse.all(Status)) < 1.1 * 300 < len(whole.all(Status))
    assert judged(coarse)[0]["jobs"] == judged(whole)[0]["jobs"]
