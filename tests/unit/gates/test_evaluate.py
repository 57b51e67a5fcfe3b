import json
import re

import msgspec
import pytest

from mpiwhy.cli.commands import run as run_command
from mpiwhy.cli.commands.run_options import parse
from mpiwhy.errors import UserError
from mpiwhy.gates.evaluate import gates_of_run
from mpiwhy.model.build.run import build_run
from mpiwhy.redaction.recording import redact_alike
from mpiwhy.results.run import result_of
from mpiwhy.results.run_metrics import metrics_of
from tests.support.generated import write_cluster
from tests.support.jobs import MPIWHY, execute
from tests.support.judging import judged, stored
from tests.support.reports import renamed, result_and_run
from tests.support.store_recordings import unpack


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def gates(tmp_path):
    def of(name, line, baseline=None):
        more = [f"--baseline={unpack(baseline, tmp_path / baseline)}"] if baseline else []
        policy = parse([*line.split(), *more, "true"])[1].policy
        run = build_run(stored(name, tmp_path))
        return gates_of_run(policy, result_of(run, None), run)

    return of


def mpiwhy(*arguments):
    done = execute([MPIWHY, *arguments])
    return done.returncode, done.stdout.decode(), " ".join(done.stderr.decode().split())


@pytest.mark.parametrize(
    ("name", "line", "passed", "value", "said"),
    [
        ("one-rank-per-core", "--fail-on problem", True, 0, "none"),
        (
            "inflated-slots",
            "--fail-on problem",
            False,
            1,
            "busy-wait: 5 ranks share 2 CPUs, and spin",
        ),
        ("inflated-slots", "--fail-on Problem --ignore Busy_Wait", True, 0, "none"),
        ("inflated-slots", "--fail-on stall,", True, 0, "none"),
        ("five-fences", "--fail-on problem", True, 0, "none"),
        ("five-fences", "--fail-on extra-fences", False, 1, "each other 5 times"),
        ("hello-over-tcp", "--fail-on extra-fences", True, 0, "none"),
        ("flood", "--fail-on log-flood", False, 1, "times"),
        ("spin-two-launches", "--fail-on busy-wait", False, 1, "and job 1"),
        ("five-fences", "--max fences.init=2", False, 4, "4 is over the budget of 2"),
        ("five-fences", "--max fences.init=4", True, 4, "within"),
        ("five-fences", "--max wall_s=0.2", False, 0.2177, "over"),
        ("goodbye-to-all", "--max connections.finalize=0", False, 120, "over"),
        ("five-fences", "--max connections.finalize=9", False, None, "no sockets"),
        ("five-fences", "--max hand_off_us=9", False, None, "not observed"),
        ("five-fences", "--fail-on finalize-connection-storm", False, None, "no sockets"),
        ("five-fences", "--fail-on log-flood", False, None, "Add --watch-output"),
        ("one-rank-per-core", "--fail-on extra-fences", False, None, "not observed"),
        ("deadlock", "--max fences.finalize=1", False, None, "never ended"),
        ("deadlock", "--max phases_s.finalize=5", False, None, "not observed"),
        ("two-launches-no-mpi", "--max fences.init=2", False, None, "no job started it"),
    ],
)
def test_a_gate_on_a_stored_run(name, line, passed, value, said, gates):
    (gate,) = gates(name, line)
    assert (gate.passed, gate.value) == (passed, value)
    assert said in gate.why


def test_every_phase_of_the_json_can_have_a_budget(gates, tmp_path):
    (job,) = judged(stored("goodbye-to-all", tmp_path))[0]["jobs"]
    fields = ("phases_s", "fences", "connections")
    values = {f"{field}.{phase}": job[field][phase] for field in fields for phase in job[field]}
    found = gates("goodbye-to-all", " ".join(f"--max={m}={v}" for m, v in values.items()))
    assert {gate.what: gate.value for gate in found if gate.passed} == values


def test_a_budget_holds_for_each_job_and_names_the_offenders(gates):
    (gate,) = gates("launches-in-turn", "--max phases_s.run=0.45")
    assert (gate.passed, gate.value, gate.jobs) == (False, 0.5203, [0, 1])
    assert "in 2 of 3 jobs: job 0 `mpiexec" in gate.why
    assert gates("launches-in-turn", "--max phases_s.run=0.6")[0].passed


def test_the_worst_offenders_of_a_suite_are_named_by_test(tmp_path):
    run = build_run(stored("launches-in-turn", tmp_path))
    result = result_of(run, None)
    for job, name in zip(result.jobs, ("io", "halo", "fft"), strict=True):
        job.test = name
    result.jobs[1].phases_s["run"] = 7
    (gate,) = gates_of_run(parse(["--max=phases_s.run=0.5", "true"])[1].policy, result, run)
    assert gate.why.endswith("test `halo` has 7 and test `io` has 0.5203")


def test_a_test_that_aborts_on_purpose_has_no_finalize_to_be_over_a_budget(tmp_path):
    run = build_run(stored("launches-in-turn", tmp_path))
    for rank in run.jobs[1].ranks:
        rank.timestamps = rank.timestamps._replace(finalize_left=None)
    policy = parse(["--max=phases_s.finalize=5", "true"])[1].policy
    assert not gates_of_run(policy, result_of(run, None), run)[0].passed
    for rank in run.jobs[1].ranks:
        rank.timestamps = rank.timestamps._replace(finalize_entered=None)
    assert gates_of_run(policy, result_of(run, None), run)[0].passed


def test_a_node_that_was_not_seen_fails_what_the_others_pass(gates, tmp_path):
    line = "--fail-on problem --max fences.init=9"
    assert [gate.passed for gate in gates("goodbye-across-nodes", line)] == [False, True]
    recording = stored("goodbye-across-nodes", tmp_path)
    run = build_run(recording._replace(streams=recording.streams[:-1]))
    policy = parse(["--fail-on=stall", "--max=fences.init=9", "true"])[1].policy
    found = gates_of_run(policy, result_of(run, None), run)
    assert [(gate.passed, gate.value) for gate in found] == [(False, None)] * 2


def test_open_mpi_5_has_two_more_fences_than_a_baseline_of_4(gates):
    found = {gate.what: gate for gate in gates("five-fences", "", baseline="hello-over-tcp")}
    assert msgspec.structs.astuple(found["baseline.fences.init"])[1:] == (
        2,
        4,
        False,
        "Fences in MPI_Init went from 2 to 4. A fence is a point at which every rank waits for all "
        "the others through the launcher",
        [0],
    )
    assert found["baseline.connections.init"].value is None


@pytest.mark.parametrize(
    ("line", "verdicts"),
    [("", [True]), ("--tolerance 50%", [True, False]), ("--tolerance 150%", [True, True])],
)
def test_a_run_twice_as_slow_fails_a_baseline_only_by_a_tolerance(line, verdicts, tmp_path):
    run = build_run(stored("five-fences", tmp_path))
    policy = parse([*line.split(), "--baseline=five-fences", "true"])[1].policy
    result = result_of(run, None)
    result.wall_s *= 2
    assert [gate.passed for gate in gates_of_run(policy, result, run)] == verdicts


def test_a_new_problem_fails_a_baseline_unless_it_is_ignored(gates):
    def failed(line):
        return [g.what for g in gates("goodbye-to-all", line, baseline="hello-over-tcp")]

    counted = "baseline.connections.finalize"
    assert failed("") == ["baseline.findings.finalize-connection-storm", counted]
    assert failed("--ignore finalize-connection-storm") == [counted]


def test_a_baseline_that_proves_nothing_is_refused(gates, tmp_path):
    with pytest.raises(UserError, match=r"did not succeed.* hung"):
        gates("five-fences", "--tolerance 10%", baseline="deadlock")
    with pytest.raises(UserError, match=r"did not succeed.* exited with status 11"):
        gates("five-fences", "", baseline="crash")
    with pytest.raises(UserError, match="was not recorded to its end"):
        gates("five-fences", f"--baseline {write_cluster(tmp_path / 'k', 1, 2, 1, killed=True)}")
    mpiwhy("--out=empty", "true")
    with pytest.raises(UserError, match="shows no job"):
        gates("five-fences", "--baseline empty")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--fail-on problems", "Did you mean problem?"),
        ("--fail-on=", "it is empty"),
        ("--ignore slowstart", "Did you mean slow-start?"),
        ("--fail-on stall --ignore stall", "in both"),
        ("--max phases.finalize=5", "Did you mean phases_s.finalize?"),
        ("--max fences.init", "must be a number"),
        ("--max wall_s=-1", "must be a number"),
        ("--max wall_s=1,5", "comma in a number"),
        ("--baseline nowhere", "There is no recording at nowhere"),
        ("--tolerance 20%", "Add --baseline"),
        ("--config nowhere", "Could not read nowhere"),
    ],
)
def test_a_wrong_gate_is_refused_before_the_job(line, said, capsys, tmp_path):
    with pytest.raises((SystemExit, UserError)) as refusal:
        run_command.main([*line.split(), "--", "touch", "started"])
    assert said in capsys.readouterr().err + str(refusal.value)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("line", "script", "status", "said"),
    [
        ("--max=wall_s=1e6", "true", 0, "1 gate passed"),
        ("--fail-on=problem", "true", 1, "1 of 1 gate failed problem: not observed: the ranks"),
        ("--fail-on=problem", "exit 3", 3, "gate failed"),
        (
            "--max=wall_s=1e6 --json=/dev/full",
            "true",
            1,
            "the gates count as failed, because there was no complete report",
        ),
        ("--ignore=stall --json=/dev/full", "true", 0, "Could not write"),
    ],
)
def test_the_exit_status_of_run(line, script, status, said):
    done = mpiwhy("run", *line.split(), "--", "sh", "-c", script)
    assert done[:2] == (status, "")
    assert said in done[2]


@pytest.mark.parametrize(
    ("form", "said"),
    [
        ("text", "1 of 2 gates failed"),
        ("json", '"passed": false'),
        ("markdown", "| `fences.init` | **failed** | 4 is over"),
        ("html", "<b>fences.init failed:</b> 4 is over"),
    ],
)
def test_report_gates_by_the_config_in_each_format(form, said, tmp_path):
    (tmp_path / "mpiwhy.toml").write_text("fail-on = 'problem'\nmax.fences.init = 2\njson = 'r'")
    status, out, err = mpiwhy("report", "--format", form, unpack("five-fences", tmp_path / "a"))
    assert (status, said in out, (tmp_path / "r").exists()) == (1, True, False)
    assert ("gates failed" in err) == (form != "text")


def test_a_redacted_report_takes_a_baseline_and_hides_the_place_of_its_config(tmp_path):
    unpack("five-fences", tmp_path / "a")
    (config := tmp_path / "gates.toml").write_text("baseline = 'a'")
    status, _, err = mpiwhy("report", f"--config={config}", "--redact", "a")
    assert (status, err) == (0, "mpiwhy: options were taken from gates.toml")


def test_a_redacted_baseline_has_no_name_and_still_matches(tmp_path):
    private = {"./chatty": "/home/alice/secret/chatty", "node1": "gorgon1"}
    recordings = [renamed(stored("launches-in-turn", tmp_path), private) for _ in "ab"]
    old, new = (metrics_of(*result_and_run(r)[::-1]) for r in redact_alike(*recordings))
    assert (old.jobs == new.jobs, "/home/user1/" in old.jobs[0].line) == (True, True)
    assert not re.search("alice|secret|gorgon", repr(old))


def test_check_gates_on_what_it_predicts():
    line = "--launcher=mpich-4.0 --topology=core:2 --threads=1 --json=- -- mpiexec -n 8 /bin/true"
    status, out, _ = mpiwhy("check", "--fail-on=busy-wait,stall,shared-cores", *line.split())
    verdicts = [(gate["value"], gate["passed"]) for gate in json.loads(out)["gates"]]
    assert (status, verdicts) == (1, [(1, False), (None, False), (0, True)])


@pytest.mark.parametrize(("repeats", "status"), [(1, 0), (50_000, 1)])
def test_read_gates_on_a_flood(repeats, status, tmp_path):
    (tmp_path / "log").write_text("0: could not open the device\n" * repeats)
    done = mpiwhy("read", "--fail-on=log-flood", "log")
    assert (done[0], "gate" in done[1]) == (status, True)
