"""Searches on real jobs, and each form in which a fix is printed."""

import json
from pathlib import Path

import pytest

from mpiwhy.experiments.fix.candidates import Line, candidates_for
from mpiwhy.launchers.settings import as_file_entries
from mpiwhy.model.build.run import build_run
from mpiwhy.recording.reader import read_directories
from mpiwhy.rules.context import RuleContext
from tests.cases import CASES, CHATTY, MPICH40, OMPI4, OMPI5
from tests.support.jobs import (
    MPIWHY,
    build_what_is_named,
    environment,
    execute,
    observe,
    offline,
    split_settings,
    stack_named,
)
from tests.support.judging import stored

full = pytest.mark.full


def search(stack, line, scratch):
    build_what_is_named(stack, [line])
    files = ["--out", scratch / "runs", "--json", scratch / "result.json"]
    command = [MPIWHY, "fix", "--budget", "100", *files, "--", *line.split()]
    done = execute(offline(command), env=environment(stack), cwd=stack.directory)
    print(done.stdout.decode(), done.stderr.decode())
    assert done.returncode == 0
    return done.stdout.decode(), json.loads((scratch / "result.json").read_bytes())


def problems_with(stack, line, variables, home):
    """With the variables, and then with the entries of files in their place."""
    entries = as_file_entries(variables, ())
    for name, lines in entries.items():
        path = Path(home, name.removeprefix("~/"))
        path.parent.mkdir()
        path.write_text("\n".join(lines) + "\n")
    forms = [variables, *([{"HOME": str(home)}] if entries else [])]
    runs = [observe(stack, line, home, variables=form) for form in forms]
    assert all(run.status == 0 and run.result["jobs"] for run in runs)
    return [run.problems for run in runs]


def test_a_fix_is_proven_and_each_of_its_forms_works(tmp_path):
    stack, line = stack_named(OMPI4), "mpiexec.openmpi -H localhost:5 -n 5 ./chatty 100 20000"
    out, result = search(stack, line, tmp_path)
    best = result["best"]
    assert result["findings"][0]["rule"] == "busy-wait"
    assert (best["env"], best["argv"]) == ({}, result["findings"][0]["fixes"][0]["argv"])
    assert 1 < best["interval"][0] <= best["speedup"] <= best["interval"][1]
    for form in (" ".join(best["argv"]), "export OMPI_MCA_mpi_yield_when_idle=1", "mpi_yield_when_idle = 1"):  # fmt: skip
        assert f"\n    {form}\n" in out
    assert problems_with(stack, line, best["variables"], tmp_path) == [[], []]


def test_a_healthy_job_is_run_once(tmp_path):
    _, result = search(stack_named(OMPI4), "mpiexec.openmpi -n 2 ./hello", tmp_path)
    assert (result["answer"], result["best"]) == ("nothing to try", None)
    assert len(list((tmp_path / "runs").glob("*.log"))) == 1


@pytest.mark.parametrize(
    "name",
    [
        "slow-init",
        *(pytest.param(name, marks=full) for name in ("default-binding", "default-binding-5", "inflated-slots-5", "proc-bind", "two-launches")),
    ],
)  # fmt: skip
def test_variables_and_file_entries_cure_the_unchanged_command(name, tmp_path):
    case, run = next(each for each in CASES if each.name == name), build_run(stored(name, tmp_path))
    variables = candidates_for(RuleContext(run), Line(run.command))[0].variables
    assert not any(problems_with(stack_named(case.stack), case.line, variables, tmp_path))


@full
def test_each_alternative_runs_and_cures(tmp_path):
    for case in (
        c for c in CASES if c.name in ("inflated-slots-5", "openmp-per-rank", "proc-bind")
    ):
        stack, (settings, _) = stack_named(case.stack), split_settings(case.line)
        first = observe(stack, case.line, tmp_path)
        run = build_run(read_directories([str(first.directory)]))
        for each in candidates_for(RuleContext(run), Line(run.command)):
            if each.finding.rule == case.rule and not each.line.under_cure:
                seen = observe(stack, each.line.argv, tmp_path, variables=settings | each.line.env)
                assert (seen.status, case.rule in seen.problems) == (0, False), each.title


@full
def test_two_faults_are_fixed_one_after_the_other(tmp_path):
    line = f"mpiexec --bind-to none -H localhost:5 -n 5 {CHATTY}"
    _, result = search(stack_named(OMPI5), line, tmp_path)
    cured = [trial["rule"] for trial in result["trials"] if trial["verdict"] == "faster"]
    assert (sorted(cured), result["remaining"]) == (["busy-wait", "slow-start"], [])


@full
def test_more_cores_for_a_pool_are_tried(tmp_path):
    """How much a second virtual core gains varies too much for a proof every time."""
    _, result = search(stack_named(OMPI4), "mpiexec.openmpi -n 1 ./pool", tmp_path)
    assert result["findings"][0]["rule"] == "idle-cores"
    assert "Give each rank 2 cores of its own" in [trial["title"] for trial in result["trials"]]


@full
def test_where_no_switch_exists_the_cure_wins(tmp_path):
    _, result = search(stack_named(MPICH40), f"mpiexec.mpich -n 5 {CHATTY}", tmp_path)
    assert result["best"]["argv"][1:] == ["run", "--cure", "--", *result["command"]]
