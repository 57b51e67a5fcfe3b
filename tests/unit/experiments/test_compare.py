"""Interleaved series of runs whose times are simulated, and the command."""

import json
import random
import signal
import subprocess
from dataclasses import replace

import pytest

from mpiwhy.cli.commands.compare import main
from mpiwhy.errors import UserError
from mpiwhy.experiments.compare import Interleaving
from mpiwhy.report.terminal.progress_bar import Progress
from tests.support.jobs import MPIWHY, is_alive, started, wait_for
from tests.support.simulated_runs import simulated
from tests.support.store_recordings import unpack
from tests.unit.cli.test_main import mpiwhy
from tests.unit.results.test_comparison import text_of


def interleaved(a, b, repeat=5, seed=0):
    interleaving = Interleaving((a, b), repeat, random.Random(seed).shuffle)
    interleaving.run(Progress(1, None))
    return interleaving


@pytest.mark.parametrize(("repeat", "significant"), [(1, None), (4, None), (5, True), (12, True)])
def test_a_time_is_judged_only_from_enough_runs(repeat, significant):
    comparison = interleaved(simulated, lambda: simulated(seconds=50), repeat).comparison()
    assert comparison.times[0].significant is significant


def test_medians_that_differ_are_named_though_the_test_cannot_tell():
    times = iter([1, 9, 3, 9, 3])
    comparison = interleaved(lambda: simulated(seconds=1.5), lambda: simulated(seconds=next(times))).comparison()  # fmt: skip
    assert comparison.times[0].significant is False
    assert text_of(comparison).startswith("mpiwhy: the total time went from 1.50 s to 3.00 s")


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
