"""One row in the table of metrics is enough for gates, `compare`, `scale` and `bisect`."""

import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from mpiwhy.cli.commands.run_options import parse
from mpiwhy.experiments.bisect import criteria
from mpiwhy.experiments.compare import runs_for_a_verdict
from mpiwhy.gates.evaluate import gates_of_run
from mpiwhy.report.plot import write_plot
from mpiwhy.results.comparison import compare_series
from mpiwhy.results.metrics import METRICS, WALL, Metric, Use, metrics_for, times
from mpiwhy.results.run_metrics import metrics_of
from tests.support.jobs import execute
from tests.support.judging import stored
from tests.support.reports import result_and_run
from tests.support.store_recordings import unpack
from tests.unit.experiments.scale.test_sweep import SIZES, summary, trial
from tests.unit.experiments.test_compare import interleaved
from tests.unit.results.test_comparison import text_of

FEW, MANY = "five-fences", "goodbye-to-all"  # ranks
COUNT = Metric(
    name="buffers.kept",
    label="buffers that were kept",
    uses=Use.ALL,
    from_result=lambda job: job.ranks**2,
    why_unknown="nobody counted them",
)
TIME = Metric(
    name="io_s",
    label="the time in I/O",
    uses=Use.ALL,
    unit="s",
    from_result=lambda job: 0.5 * job.ranks,
    is_noisy=True,
)


@pytest.fixture(autouse=True)
def made_up_rows(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for metric in (COUNT, TIME):
        monkeypatch.setitem(METRICS, metric.name, metric)


@pytest.fixture
def few_and_many(tmp_path):
    return [metrics_of(*result_and_run(stored(name, tmp_path))[::-1]) for name in (FEW, MANY)]


def gates(tmp_path, *options):
    policy = parse([*options, "true"])[1].policy
    found = gates_of_run(policy, *result_and_run(stored(MANY, tmp_path)))
    return {gate.what: (gate.passed, gate.value, gate.why) for gate in found}


def test_a_new_row_takes_a_budget(tmp_path):
    found = gates(tmp_path, "--max=buffers.kept=100", "--max=io_s=9")
    assert (found["buffers.kept"][:2], found["io_s"][:2]) == ((False, 256), (True, 8.0))


def test_its_gate_says_why_it_is_not_known(tmp_path):
    METRICS[COUNT.name] = replace(COUNT, from_result=lambda job: None)
    passed, value, why = gates(tmp_path, "--max=buffers.kept=100")["buffers.kept"]
    assert (passed, value, "nobody counted them" in why) == (False, None, True)


def test_it_fails_a_baseline_unless_it_is_noisy(tmp_path):
    found = gates(tmp_path, f"--baseline={unpack(FEW, tmp_path / 'old')}")
    assert found["baseline.buffers.kept"] == (
        False,
        256,
        "Buffers that were kept went from 4 to 256",
    )
    assert "baseline.io_s" not in found


def test_it_is_compared(few_and_many):
    few, many = few_and_many
    text = " ".join(text_of(compare_series([few], [many])).split())
    assert "buffers.kept 4 -> 256 (+252)" in text
    assert "io_s 1.00 -> 8.00" in text


def test_one_more_time_to_test_takes_more_runs_and_is_still_judged(few_and_many):
    few, many = few_and_many
    comparison = interleaved(lambda: few, lambda: many, runs_for_a_verdict()).comparison()
    assert [time.significant for time in comparison.times if time.metric == "io_s"] == [True]
    del METRICS[TIME.name]
    assert runs_for_a_verdict() == 5


@pytest.mark.full
def test_it_is_swept_and_plotted(tmp_path):
    result, _, fits = summary([*map(trial, SIZES * 3), trial(32, oversubscribed=True)])
    count, time = result.growth["buffers.kept"], result.growth["io_s"]
    assert (count.law, count.points[-1].used) == ("quadratic", True)
    assert (time.law, time.points[-1].used) == ("linear", False)
    write_plot(result, {name: fit.predict for name, fit in fits.items()}, "plot.svg")
    assert "io_s" in "".join(ElementTree.parse("plot.svg").getroot().itertext())


def test_it_is_bisected(few_and_many):
    few, many = few_and_many
    assert {"buffers.kept", "io_s"} <= set(criteria.names())
    exact = {each.name: each for each in criteria.exact_criteria([few] * 2, [many] * 2, None)}
    slowdown = criteria.plain_slowdown([few] * 2, [many] * 2, ["io_s"])
    assert exact["buffers.kept"].description == "buffers that were kept (4 -> 256)"
    assert slowdown.description.startswith("the time in I/O")
    for criterion in (exact["buffers.kept"], slowdown):
        assert criterion.weigh(few) < 0 < criterion.weigh(many)


def test_each_row_has_what_its_uses_need():
    assert [m.name for m in METRICS.values() if not (m.from_result or m.from_model)] == [WALL]
    assert all(metric.from_result for metric in metrics_for(Use.SCALE).values())
    assert all(Use.COMPARE in metric.uses for metric in metrics_for(Use.REGRESSION).values())
    assert {metric.unit for metric in times().values()} == {"s"}


def test_the_table_imports_no_rule_and_no_analysis():
    script = "import sys, mpiwhy.results.metrics; print(*sys.modules)"
    modules = execute([sys.executable, "-c", script]).stdout.decode().split()
    assert "mpiwhy.results.metrics" in modules
    assert not [name for name in modules if name.startswith(("mpiwhy.rules", "mpiwhy.analysis"))]
