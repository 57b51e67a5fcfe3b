"""Comparisons of stored recordings, and of simulated runs."""

from dataclasses import replace

import pytest

from mpiwhy.model.build.run import build_run
from mpiwhy.report.terminal.compare import layout
from mpiwhy.report.terminal.widgets import as_text
from mpiwhy.results.comparison import compare_series, match_jobs, regressions
from mpiwhy.results.run import result_of
from mpiwhy.results.run_metrics import metrics_of
from tests.support.judging import stored
from tests.support.simulated_runs import job, problem, simulated


def compare(before, after):
    return compare_series(*([metrics_of(run, result_of(run, None))] for run in (before, after)))


def text_of(comparison):
    return as_text(layout(comparison))


def worse(comparison, kind="worse"):
    return [each.metric for each in regressions(comparison) if each.kind == kind]


@pytest.mark.parametrize(
    ("before", "after", "metrics", "says"),
    [
        ("hello-over-tcp", "five-fences", ["fences.init"], "2 -> 4  (+2)"),
        ("five-fences", "hello-over-tcp", ["threads"], "gone    extra-fences"),
        ("oversubscribed-and-yielding", "inflated-slots", ["findings.busy-wait", "yielding"], "yes -> no"),
        ("inflated-slots", "oversubscribed-and-yielding", [], "yields a second"),
        ("hello-over-tcp", "goodbye-to-all", ["findings.finalize-connection-storm", "connections.finalize"], "0 -> 120"),
        ("unbound-but-fitting", "unbound-but-fitting", [], "no difference found"),
        ("default-binding", "default-binding-5", [], "Open MPI 4.1.4 -> Open MPI 5.0.11"),
        ("spin-mpich-50", "spin-intel", [], "5 on [0-1] -> "),
        ("five-fences", "old-file-entry", None, "file:rmaps_base_oversubscribe"),
    ],
)  # fmt: skip
def test_stored_recordings(before, after, metrics, says, tmp_path):
    comparison = compare(*(build_run(stored(name, tmp_path)) for name in (before, after)))
    assert metrics in (None, worse(comparison))
    assert says in text_of(comparison)
    assert {time.significant for time in comparison.times} == {None}


def with_time(run, metric, seconds):
    return replace(run, times=run.times | {metric: seconds})


@pytest.mark.parametrize(
    ("before", "after", "said", "style"),
    [
        (simulated(), simulated(seconds=1.04), "no difference found in what was observed", "bold green"),
        (simulated(seconds=0.02), simulated(seconds=0.04), "no difference found in what was observed", "bold green"),
        (simulated(seconds=1.42), simulated(seconds=4.89), "the total time went from 1.42 s to 4.89 s, which these runs do not prove", "bold yellow"),
        (simulated(seconds=900), simulated(seconds=800), "the total time went from 900.00 s to 800.00 s, which these runs do not prove", "bold yellow"),
        (with_time(simulated(), "phases_s.init", 0.1), with_time(simulated(), "phases_s.init", 0.6), "the init time went from 0.10 s to 0.60 s, which these runs do not prove", "bold yellow"),
        (simulated(problem("busy-wait", 0.5, "note")), simulated(problem("busy-wait", 0.1, "note")), "the cost of busy-wait went from 0.50 s to 0.10 s, which these runs do not prove", "bold yellow"),
        (simulated(), simulated(jobs=[job({"fences.init": None})]), "some figures were observed on one side only", "bold yellow"),
        (replace(simulated(), yields_per_s=5), replace(simulated(), yields_per_s=5000), "1 difference", "bold"),
        (simulated(), simulated(ending="exit 3"), "1 difference, 1 for the worse; the verdict went from healthy to failed", "bold red"),
        (simulated(ending="hung"), simulated(), "1 difference; the verdict went from failed to healthy", "bold"),
        (simulated(), simulated(gaps=["node2: silent"]), "1 difference; the verdict went from healthy to unknown", "bold yellow"),
        (simulated(ending="exit 3"), simulated(ending="exit 3"), "no difference found in what was observed; both failed", "bold red"),
        (simulated(problem("busy-wait")), simulated(problem("busy-wait")), "no difference found in what was observed; both have problems", "bold red"),
    ],
)  # fmt: skip
def test_the_headline_agrees_with_the_figures_and_the_verdicts(before, after, said, style):
    assert layout(compare_series([before], [after]))[0][1] == (said, style)


def test_a_side_has_the_gravest_verdict_of_its_runs():
    comparison = compare_series([simulated()], [simulated(ending="hung"), simulated()])
    assert (comparison.before.verdict, comparison.after.verdict) == ("healthy", "failed")
    assert "verdict  healthy -> failed" in text_of(comparison)


def test_nothing_is_green_for_a_run_that_broke_off_sooner():
    comparison = compare_series([simulated(problem("busy-wait"))], [simulated(ending="exit 1")])
    assert comparison.findings[0].change == "went"
    assert not [style for line in layout(comparison) for _, style in line if "green" in style]


def test_the_counts_of_a_phase_that_never_ended_are_not_observed(tmp_path):
    comparison = compare(*(build_run(stored(n, tmp_path)) for n in ("hello-over-tcp", "crash")))
    assert "fences.finalize" in worse(comparison, "not observed")
    assert "fences.finalize" not in comparison.same


def test_a_pin_inside_finalize_is_no_mask_of_the_job(tmp_path):
    before, after = (build_run(stored("inflated-slots", tmp_path)) for _ in "ab")
    for rank in after.jobs[0].ranks:
        for thread in rank.threads:
            for at, row in zip(thread.times, thread.rows, strict=True):
                row.cpus = "0" if at > rank.timestamps.finalize_entered else row.cpus
    assert "masks" in compare(before, after).same


def test_what_neither_side_observed_is_not_the_same():
    run = simulated(jobs=[job({"fences.init": None})])
    comparison = compare_series([run], [run])
    assert ("fences.init" in comparison.unknown, "fences.init" in comparison.same) == (True, False)


def test_a_finding_has_not_gone_where_the_run_was_not_seen_whole():
    comparison = compare_series(
        [simulated(problem("busy-wait"))], [simulated(gaps=["node2: silent"])]
    )
    assert [(f.change, f.after.state) for f in comparison.findings] == [(None, None)]
    assert worse(comparison, "not observed") == ["findings"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (simulated(), simulated(problem("foreign-load"), problem("slow-start"), seconds=9)),
        (simulated(problem("smt-sharing", 0.45, "note")), simulated(problem("smt-sharing", 0.55))),
        (simulated(problem("busy-wait", 0.37, "note")), simulated(problem("busy-wait", 1.1))),
        (simulated(jobs=[job({"connections.run": 3})]), simulated(jobs=[job({"connections.run": 2, "connections.finalize": 1})])),
        (simulated(), simulated(jobs=[job({"yielding": "no", "oversubscribed": "no"})])),
    ],
)  # fmt: skip
def test_what_another_machine_can_cause_is_no_regression(before, after):
    assert regressions(compare_series([before], [after])) == []


def test_a_count_that_varies_among_the_runs_of_a_side_is_no_regression():
    runs = [simulated(jobs=[job({"threads": n})]) for n in (2, 3, 3)]
    comparison = compare_series(runs[:1], runs)
    assert (worse(comparison), "varies" in text_of(comparison)) == ([], True)


def test_jobs_are_matched_by_test_then_by_line_then_by_program():
    before = [job(test="a"), job(test="b"), job(test="old", line="1"), job(line="x", program="p"), job(line="y", program="q")]  # fmt: skip
    after = [job(line="z", program="q"), job(test="b", line="2"), job(test="new", line="3"), job(test="a"), job(line="x", program="r")]  # fmt: skip
    assert match_jobs(before, after) == {0: 3, 1: 1, 3: 4, 4: 0}


def test_a_suite_is_folded_and_names_stay_text():
    names = [f"\x1b[2J{n}" for n in range(200)]
    before = simulated(jobs=[job(test=name, line=name) for name in names])
    after = [
        job({"fences.init": 2 + 2 * (n < 50)}, name, name) for n, name in enumerate(names[:-1])
    ]
    comparison = compare_series([before], [simulated(jobs=after[::-1])])
    assert [(c.metric, len(c.jobs)) for c in comparison.changes] == [("fences.init", 50)]
    assert (worse(comparison, "not observed"), comparison.before.unmatched_jobs) == (
        ["jobs"],
        names[-1:],
    )
    assert "49 more launches" in text_of(comparison)
    assert "\x1b" not in text_of(comparison)
