"""What a search decides and says, on a simulated machine."""

import io

import pytest

from mpiwhy.experiments.fix.candidates import changed_job
from mpiwhy.report.terminal.fix import layout, show
from mpiwhy.results.run import diagnose
from mpiwhy.results.verdict import GRAVEST_FIRST
from tests.support.judging import stored
from tests.support.simulated_machine import Job, one_fault, simulate


def verdicts(result):
    return {trial.title: trial.verdict for trial in result.trials}


def text_of(result):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    show(result, stream)
    return stream.buffer.getvalue().decode()


@pytest.mark.parametrize(
    ("job", "verdict", "said"),
    [
        (Job(1, status=3), "failed", "exited with status 3; see run.log"),
        (Job(1, bare_status=-11), "failed", "killed by SIGSEGV"),
        (Job(1, ranks=2), "failed", "it ran 2 ranks in 1 launch"),
        (Job(1, {"slow": []}), "no better", "slow is still there"),
        (Job(1, bare_seconds=10), "no better", "1.00 (1.00 to 1.00)"),
        (Job(14), "no better", "slower in its first run"),
        (Job(1000), "cut short", "stopped after 16 s"),
        (Job(1, safety="unsafe"), "not tried", "add --unsafe to try it"),
    ],
)
def test_what_keeps_a_candidate_from_winning(job, verdict, said):
    result, _ = simulate(one_fault(fix=job))
    assert (verdicts(result), result.best) == ({"fix": verdict}, None)
    assert said in text_of(result)


def test_unsafe_fixes_are_run_only_on_request_and_are_marked():
    jobs = one_fault(fix=Job(1, safety="unsafe"))
    assert simulate(jobs)[1].runs == ["original"]
    result, _ = simulate(jobs, unsafe=True)
    assert result.best.safety == "unsafe"
    assert "not safe" in text_of(result)


def test_an_original_that_fails_is_matched_by_a_line_that_fails_alike():
    jobs = one_fault(succeeds=Job(1), alike=Job(2, status=8))
    jobs["original"].status = 8
    assert verdicts(simulate(jobs)[0]) == {"succeeds": "failed", "alike": "faster"}


def test_an_original_whose_status_varies_proves_nothing():
    jobs = one_fault(fix=Job(1))
    jobs["original"].bare_status = 1
    assert simulate(jobs)[0].answer == "cannot tell"


def test_losers_are_dropped_early_and_the_preferred_of_equals_wins():
    result, machine = simulate(one_fault(weak=Job(6), first=Job(2.04), second=Job(2)))
    assert result.best.argv == ["first"]
    assert (machine.runs.count("weak"), machine.runs.count("original")) == (1, 3)


def test_the_runner_up_takes_over_from_a_leader_that_fails_in_the_proof():
    result, _ = simulate(one_fault(racy=Job(1, bare_status=1), sound=Job(3)))
    assert verdicts(result) == {"racy": "failed", "sound": "faster"}


def test_the_order_of_the_proof_is_random():
    orders = {tuple(simulate(one_fault(fix=Job(1)), seed=seed)[1].runs) for seed in range(10)}
    assert len(orders) > 5


@pytest.mark.parametrize(("rule", "runs"), [("foreign-load", 3), ("cpu-quota", 1)])
def test_a_diagnosis_that_a_neighbour_spoilt_is_repeated(rule, runs):
    result, machine = simulate({"original": Job(10, {rule: []})})
    assert (result.answer, len(machine.runs)) == ("nothing to try", runs)


def test_so_is_a_candidates_first_run():
    result, _ = simulate(one_fault(crowded=Job(14, {"foreign-load": []}), alone=Job(14)))
    assert [trial.runs for trial in result.trials] == [3, 1]


def test_the_cure_is_the_last_resort():
    assert verdicts(simulate(one_fault(switch=Job(3), cure=Job(1)))[0]) == {"switch": "faster"}
    best = simulate(one_fault(switch=Job(1, status=1), cure=Job(1)))[0].best
    assert (best.argv[-4:], best.needs_mpiwhy) == (["run", "--cure", "--", "cure"], True)


def test_it_goes_on_from_the_best_line():
    jobs = {
        "original": Job(12, {"spin": ["a"], "start": ["b"]}),
        "a": Job(4, {"start": ["ab"]}),
        "b": Job(9, {"spin": ["ab"]}),
        "ab": Job(1, {"quota": []}),
    }
    result, _ = simulate(jobs)
    assert (result.best.argv, result.best.speedup, result.best.interval) == (["ab"], 12, (12, 12))
    assert result.best.variables == {"OMPI_MCA_spin": "a", "OMPI_MCA_start": "ab"}
    assert "still there, quota" in text_of(result)


@pytest.mark.parametrize("budget_s", range(5, 100, 5))
def test_it_keeps_to_the_budget(budget_s):
    jobs = one_fault(fix=Job(2), slow=Job(12), slower=Job(100))
    result, machine = simulate(jobs, budget_s=budget_s)
    assert machine.clock <= budget_s
    assert result.answer == (
        None if budget_s < 10 else "cannot tell" if budget_s < 50 else "faster"
    )


def test_an_interrupt_keeps_the_steps_that_were_proven():
    jobs = {"original": Job(10, {"spin": ["a"]}), "a": Job(2, {"start": ["b"]}), "b": Job(1)}
    early, late = (simulate(jobs, interrupt_at=at)[0] for at in (5, 15))
    assert (early.answer, early.best) == ("cannot tell", None)
    assert verdicts(late) == {"a": "faster", "b": "cannot tell"}
    assert "Interrupted" in text_of(late)


def test_the_line_is_quoted_and_cannot_drive_the_terminal():
    text = text_of(simulate(one_fault(**{"a b\x1b[2J": Job(1)}))[0])
    assert "\n    $'a b\\x1b[2J'\n" in text
    assert text.replace("\n", "").isprintable()


def test_a_launch_that_aborts_is_another_job_whatever_the_exit_status(tmp_path):
    sound, aborted = (
        diagnose(stored(name, tmp_path), None) for name in ("one-rank-per-core", "killed")
    )
    assert changed_job(sound, aborted) == "rank 1 was killed by SIGKILL"
    assert changed_job(sound, sound) is None


@pytest.mark.parametrize("verdict", GRAVEST_FIRST)
def test_only_a_healthy_run_is_said_to_have_no_problem(verdict):
    result, _ = simulate({"original": Job(1.0)})
    result.verdict = verdict
    text = " ".join(text for line in layout(result, 200) for text, _ in line)
    assert ("no problem" in text, "no verdict" in text) == (
        verdict == "healthy",
        verdict == "unknown",
    )


@pytest.mark.parametrize("verdict", ["failed", "problems", "unknown"])
def test_a_gain_is_green_only_for_a_job_that_was_seen_to_end_well(verdict):
    result, _ = simulate(one_fault(fast=Job(1.0)))
    result.verdict = verdict
    parts = [part for line in layout(result, 200) for part in line]
    styles = {style for text, style in parts if text.startswith(("faster", "Proven"))}
    assert styles == {"bold green" if verdict == "problems" else "bold"}
