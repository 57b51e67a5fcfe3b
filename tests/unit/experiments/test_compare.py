"""Comparisons of stored recordings, and of series of runs whose times are simulated."""

import json
import random
import signal
import subprocess
from dataclasses import replace

import pytest

from mpiwhy.cli.commands.compare import main
from mpiwhy.errors import UserError
from mpiwhy.experiments.command_lines import argv_of
from mpiwhy.experiments.compare import Interleaving
from mpiwhy.model.build.run import build_run
from mpiwhy.report.terminal.compare import layout
from mpiwhy.report.terminal.progress_bar import Progress
from mpiwhy.results.comparison import compare_series
from mpiwhy.results.matching import match_jobs
from mpiwhy.results.metrics import traits_of
from mpiwhy.results.regressions import regressions
from mpiwhy.results.run import result_of
from tests.support.jobs import MPIWHY, is_alive, started, wait_for
from tests.support.judging import stored
from tests.support.simulated_runs import job, problem, simulated
from tests.support.store_recordings import unpack
from tests.unit.cli.test_main import mpiwhy


def compare(before, after):
    return compare_series(*([traits_of(run, result_of(run, None))] for run in (before, after)))


def text_of(comparison):
    return "\n".join("".join(text for text, _ in line) for line in layout(comparison))


def worse(comparison, kind="worse"):
    return [each.metric for each in regressions(comparison) if each.kind == kind]


@pytest.mark.parametrize(
    ("before", "after", "metrics", "says"),
    [
        ("hello-over-tcp", "five-fences", ["fences.init"], "2 -> 4  (+2)"),
        ("five-fences", "hello-over-tcp", ["threads"], "went    extra-fences"),
        ("oversubscribed-and-yielding", "inflated-slots", ["findings.busy-wait", "yielding"], "yes -> no"),
        ("inflated-slots", "oversubscribed-and-yielding", [], "yields a second"),
        ("hello-over-tcp", "goodbye-to-all", ["findings.finalize-connection-storm", "connections.finalize"], "0 -> 120"),
        ("unbound-but-fitting", "unbound-but-fitting", [], "no difference shown"),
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
        (simulated(), simulated(seconds=1.04), "no difference shown in what was observed", "bold green"),
        (simulated(seconds=0.02), simulated(seconds=0.04), "no difference shown in what was observed", "bold green"),
        (simulated(seconds=1.42), simulated(seconds=4.89), "the whole time went from 1.42 s to 4.89 s, and noise is not ruled out", "bold yellow"),
        (simulated(seconds=900), simulated(seconds=800), "the whole time went from 900.00 s to 800.00 s, and noise is not ruled out", "bold yellow"),
        (with_time(simulated(), "phases_s.init", 0.1), with_time(simulated(), "phases_s.init", 0.6), "the init time went from 0.10 s to 0.60 s, and noise is not ruled out", "bold yellow"),
        (simulated(problem("busy-wait", 0.5, "note")), simulated(problem("busy-wait", 0.1, "note")), "the cost of busy-wait went from 0.50 s to 0.10 s, and noise is not ruled out", "bold yellow"),
        (simulated(), simulated(jobs=[job({"fences.init": None})]), "some figures were observed on one side only", "bold yellow"),
        (replace(simulated(), yields_per_s=5), replace(simulated(), yields_per_s=5000), "1 difference", "bold"),
        (simulated(), simulated(ending="exit 3"), "1 difference, 1 for the worse; the verdict went from healthy to failed", "bold red"),
        (simulated(ending="hung"), simulated(), "1 difference; the verdict went from failed to healthy", "bold"),
        (simulated(), simulated(gaps=["node2: silent"]), "1 difference; the verdict went from healthy to unknown", "bold yellow"),
        (simulated(ending="exit 3"), simulated(ending="exit 3"), "no difference shown in what was observed; both failed", "bold red"),
        (simulated(problem("busy-wait")), simulated(problem("busy-wait")), "no difference shown in what was observed; both have problems", "bold red"),
    ],
)  # fmt: skip
def test_the_headline_agrees_with_the_figures_and_the_verdicts(before, after, said, style):
    assert layout(compare_series([before], [after]))[0][1] == (said, style)


def test_medians_that_differ_are_named_though_the_test_cannot_tell():
    times = iter([1, 9, 3, 9, 3])
    comparison = interleaved(lambda: simulated(seconds=1.5), lambda: simulated(seconds=next(times))).comparison()  # fmt: skip
    assert comparison.times[0].significant is False
    assert text_of(comparison).startswith("mpiwhy: the whole time went from 1.50 s to 3.00 s")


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
                row.cpus = "0" if at > rank.moments["finalize_entered"] else row.cpus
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


def interleaved(a, b, repeat=5, seed=0):
    interleaving = Interleaving((a, b), repeat, random.Random(seed).shuffle)
    interleaving.run(Progress(1, None))
    return interleaving


@pytest.mark.parametrize(("repeat", "significant"), [(1, None), (4, None), (5, True), (12, True)])
def test_a_time_is_judged_only_from_enough_runs(repeat, significant):
    comparison = interleaved(simulated, lambda: simulated(seconds=50), repeat).comparison()
    assert comparison.times[0].significant is significant


def test_a_recording_against_a_command_is_never_significant():
    comparison = interleaved(simulated(), lambda: simulated(seconds=50), 10).comparison()
    assert (comparison.after.runs, comparison.times[0].significant) == (10, None)


def test_a_machine_that_slows_down_is_rarely_taken_for_a_difference():
    clock = iter(range(1, 10_000))

    def run():
        return simulated(seconds=next(clock))

    verdicts = [
        interleaved(run, run, seed=seed).comparison().times[0].significant for seed in range(100)
    ]
    assert verdicts.count(False) >= 95


@pytest.mark.parametrize("seed", range(4))
def test_a_failure_ends_the_series_once_each_side_has_a_run(seed):
    interleaving = interleaved(simulated, lambda: simulated(ending="hung"), seed=seed)
    comparison = interleaving.comparison()
    assert (interleaving.has_failed, comparison.after.runs, comparison.times[0].interval) == (
        True,
        1,
        None,
    )


def test_a_suite_that_fails_alike_on_both_sides_is_timed():
    run = simulated(ending="exit 8")
    interleaving = interleaved(lambda: run, lambda: replace(run))
    assert (interleaving.has_failed, interleaving.comparison().times[0].significant) == (
        False,
        False,
    )


def test_only_a_line_that_needs_a_shell_gets_one():
    assert argv_of("A='1 2' mpirun ./app") == ["A=1 2", "mpirun", "./app"]
    assert argv_of("cd x && mpirun ./app")[-2:] == ["-c", "cd x && mpirun ./app"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["touch ran", "baselin"], "Did you mean baseline?"),
        (["touch ran", "my runs/old"], "is no recording"),
        (["baseline", "."], "holds no recording"),
        (["baseline", "result.json"], "a recording is a directory"),
        (["baseline", "touch 'ran"], "no closing quotation"),
        (["mpirun", "-n", "2", "./app"], "in quotes"),
        (["--repeat", "0", "true", "true"], "not a number of runs"),
    ],
)
def test_bad_input_gets_a_message_and_nothing_runs(arguments, message, tmp_path, monkeypatch):
    unpack("five-fences", tmp_path / "baseline")
    (tmp_path / "result.json").write_text("{}")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError) as caught:
        main(arguments)
    assert (caught.value.status, message in str(caught.value)) == (2, True)
    assert not (tmp_path / "ran").exists()


def test_two_recordings_leave_no_files(tmp_path):
    names = [unpack(name, tmp_path / name).name for name in ("hello-over-tcp", "crash")]
    status, out, _ = mpiwhy("compare", *names, "--json", "-", cwd=tmp_path)
    assert (status, json.loads(out)["findings"][0]["rule"]) == (0, "failed-rank")
    assert not (tmp_path / ".mpiwhy").exists()


def test_ctrl_c_ends_the_job_and_reports_on_the_runs_so_far(tmp_path):
    line = "test -e once || exec touch once; echo $$ > new; mv new pid; exec sleep 60"
    command = [MPIWHY, "compare", "--repeat", "2", unpack("crash", tmp_path / "old"), line]
    with started(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        wait_for((tmp_path / "pid").exists, "the second run")
        process.send_signal(signal.SIGINT)
        out, _ = process.communicate(timeout=60)
    assert (process.returncode, b"(interrupted)" in out) == (130, True)
    assert not is_alive(int((tmp_path / "pid").read_text()))
