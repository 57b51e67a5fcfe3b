"""What a sweep makes of its runs, and the command on lines that need no MPI."""

import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from mpiwhy.experiments.runner import Outcome
from mpiwhy.experiments.scale.sweep import Sweep, Trial, summarise
from mpiwhy.report.plot import write_plot
from mpiwhy.report.terminal.scale import show
from mpiwhy.results.run import ByPhase
from mpiwhy.rules.finding import Finding, Group, Where
from tests.support.jobs import MPIWHY, execute, is_alive, started, wait_for
from tests.support.simulated_runs import job_result, run_result

SIZES = [2, 4, 8, 16]


def finding(rule, ranks):
    return Finding(
        rule=rule,
        severity="problem",
        where=[Where(0, ["node"], list(range(ranks)))],
        summary=f"found among {ranks}",
        cost_s=None,
        evidence={},
        observations=["Seen."],
        why="Because.",
        fixes=[],
    )


def trial(n, rules=(), launches=1, exit_code=0, **changes):
    fields = {
        "ranks": n,
        "ranks_observed": n,
        "phases_s": {
            "launch": 0.05,
            "init": 0.3,
            "run": 0.1 * n * n,
            "finalize": 0.05,
            "exit": None,
        },
        "fences": ByPhase(2, 0, None),
        "connections": ByPhase(0, 0, n * (n - 1) // 2),
        "hand_off_us": 7.0,
    }
    found = [finding(rule, n) for rule in rules]
    result = run_result([job_result(**fields | changes)] * launches, found, exit_code=exit_code)
    return Trial(n, Outcome(seconds=1.0, status=exit_code, output=Path(f"n{n}.log"), result=result))


def summary(trials, line=("mpirun", "-n", "{n}")):
    result, fits = summarise(Sweep(list(line), SIZES, Path("runs"), trials), [8000])
    show(result, text := io.StringIO())
    return result, " ".join(text.getvalue().split()), fits


def test_laws_forecasts_and_nulls():
    result, text, _ = summary([trial(n) for n in SIZES])
    storm, unseen = result.growth["connections.finalize"], result.growth["fences.finalize"]
    assert (storm.law, storm.forecast) == ("quadratic", {"8000": 8000 * 7999 // 2})
    assert "connections.finalize 1 6 28 120 quadratic 3.2e7" in text
    assert (result.growth["phases_s.run"].law, result.growth["hand_off_us"].law) == (
        "quadratic",
        "constant",
    )
    assert (unseen.law, unseen.forecast, unseen.withheld) == (
        "unclear",
        {"8000": None},
        "not measured",
    )
    assert [point.value for point in unseen.points] == [None] * 4


@pytest.mark.parametrize("crowding", [{"oversubscribed": True}, {"rules": ["foreign-load"]}])
def test_times_of_oversubscribed_runs_give_no_law_but_their_counts_do(crowding):
    result, text, _ = summary([trial(2), *(trial(n, **crowding) for n in SIZES[1:])])
    for name in ("phases_s.init", "phases_s.run", "hand_off_us"):
        assert (result.growth[name].law, result.growth[name].forecast) == (
            "unclear",
            {"8000": None},
        )
        assert "oversubscribed" in result.growth[name].withheld
    assert result.growth["connections.finalize"].law == "quadratic"
    assert "Runs of 4, 8 and 16 ranks oversubscribed the machine" in text


def test_the_count_of_a_phase_that_never_ended_is_not_fitted():
    result, _, _ = summary([trial(n, phases_s={"init": 0.3, "finalize": None}) for n in SIZES])
    assert result.growth["fences.init"].law == "constant"
    assert result.growth["fences.run"].withheld == "not measured"


def test_the_runs_that_fitted_the_machine_still_count():
    result, _, _ = summary([*map(trial, SIZES), trial(32, oversubscribed=True, hand_off_us=900.0)])
    assert result.growth["hand_off_us"].forecast == {"8000": 7.0}


@pytest.mark.parametrize(
    ("flaw", "said"),
    [
        ({"exit_code": 3}, "exited with status 3"),
        ({"ranks": 2}, "had 2 ranks instead"),
        ({"ranks_observed": 5}, "only 5 of its ranks"),
        ({"launches": 2}, "made 2 launches"),
        ({"rules": ["singleton-ranks"]}, "each with only 1 rank"),
    ],
)
def test_a_flawed_run_is_left_out_with_its_reason(flaw, said):
    result, text, _ = summary([*map(trial, SIZES[:3]), trial(16, **flaw)])
    assert [point.ranks for point in result.growth["connections.finalize"].points] == SIZES[:3]
    assert said in text
    assert said in result.runs[3].left_out
    assert result.exit_code == flaw.get("exit_code", 0)


@pytest.mark.parametrize(
    ("last", "verdict", "headline"),
    [
        ({}, "healthy", "4 runs"),
        ({"exit_code": 3}, "failed", "a run failed; 3 runs"),
        (
            {"ranks_observed": 5},
            "unknown",
            "no verdict, because part of a run was not seen; 3 runs",
        ),
    ],
)
def test_the_headline_follows_the_verdict(last, verdict, headline):
    trials = [*map(trial, SIZES[:3]), trial(16, **last)]
    for each in trials:
        each.outcome.result.verdict = "healthy"
    result, text, _ = summary(trials)
    assert (result.verdict, text.startswith(f"mpiwhy scale: {headline}")) == (verdict, True)


def test_a_finding_is_shown_once_from_the_largest_run():
    result, text, _ = summary([trial(n, rules=["storm"] * (n > 4)) for n in SIZES])
    (found,) = result.findings
    assert result.jobs[found.where[0].job].ranks == 16
    assert text.count("storm") == 1
    assert "storm: found among 16 Seen at 8 and 16 ranks." in text


def test_the_plot_keeps_the_line_as_text(tmp_path):
    result, _, fits = summary([*map(trial, SIZES)], ["app", r"$\nosuch{n}$", "<b>\x1b"])
    write_plot(result, {name: fit.predict for name, fit in fits.items()}, str(tmp_path / "p.svg"))
    text = "".join(ElementTree.parse(tmp_path / "p.svg").getroot().itertext())
    assert r"app '$\nosuch{n}$' $'<b>\x1b'" in text
    assert "finalize: quadratic, 3.2e7 at 8,000" in text


def scale(*arguments, cwd):
    done = execute([MPIWHY, "scale", *arguments], cwd=cwd)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--ranks 2,4,8", "no launch line"),
        ("--ranks 2,4,8 -- touch ran", "has no {n}"),
        ("--ranks 2,,8 -- touch {n}", "'' is not a number of ranks"),
        ("--ranks 0,4 -- touch {n}", "'0' is not a number of ranks"),
        ("--ranks 2-16 -- touch {n}", "'2-16' is not a number of ranks"),
        ("--ranks 2 --forecast 8k -- touch {n}", "--forecast 8k"),
        ("--ranks 2 --repeat 0 -- touch {n}", "--repeat 0"),
        ("--ranks 2 --timeout nan -- touch {n}", "--timeout: 'nan' is not a number of seconds"),
        ("--ranks 2 --output plot.gif -- touch {n}", ".png, .svg or .pdf"),
        ("--ranks 2 --output no/plot.png -- touch {n}", "not a file in an existing directory"),
        ("--ranks 2 --json . -- touch {n}", "not a file in an existing directory"),
    ],
)
def test_wrong_usage_is_refused_before_any_run(arguments, message, tmp_path):
    status, _, err = scale(*arguments.split(), cwd=tmp_path)
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert message in err


def test_a_missing_command(tmp_path):
    status, _, err = scale("--ranks", "2,4,8", "--", "no-such-launcher", "{n}", cwd=tmp_path)
    assert (status, err.count("no-such-launcher: command not found")) == (2, 1)


def test_a_line_without_mpi_ends_the_sweep(tmp_path):
    status, out, _ = scale("--ranks", "2,4,8", "--output", "p.pdf", "touch", "{n}", cwd=tmp_path)
    assert (status, (tmp_path / "2").exists(), (tmp_path / "4").exists()) == (1, True, False)
    assert "started no MPI job" in out
    assert (tmp_path / "p.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stops_the_job_and_reports_what_is_known(number, tmp_path):
    script = "[ {n} = 2 ] && exit 3; echo $$ >p; mv p pid; exec sleep 100"
    command = [
        sys.executable,
        "-m",
        "mpiwhy",
        "scale",
        "--ranks=2,4,8",
        "--json=-",
        "sh",
        "-c",
        script,
    ]
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE}
    with started(["env", "--default-signal", *command], **options) as process:
        wait_for((tmp_path / "pid").exists, "the second run")
        os.killpg(process.pid, number)
        result = json.loads(process.communicate(timeout=30)[0])
    assert (process.returncode, result["interrupted"]) == (130, True)
    assert [gap["what"] for gap in result["not_observed"][:2]] == ["2 ranks", "4 and 8 ranks"]
    assert not is_alive((tmp_path / "pid").read_text().strip())


def test_every_number_of_a_job_points_into_the_sweeps_list():
    hung = trial(4, ["stall"], launches=2, overlaps=[1])
    (stall,) = hung.outcome.result.findings
    stall.groups = [Group([Where(1, ["node"], [3])], "in MPI_Recv", 60.0)]
    result, _, _ = summary([trial(2), hung])
    (stall,) = result.findings
    assert (stall.where[0].job, stall.groups[0].where[0].job) == (1, 2)
    assert result.jobs[1].overlaps == [2]
