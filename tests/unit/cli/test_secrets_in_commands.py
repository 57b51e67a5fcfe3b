"""No command prints or stores a credential, and those that run a job give it the real one."""

import pytest

from mpiwhy.wording import masked
from tests.support.history import History
from tests.support.jobs import MPIWHY, environment, execute
from tests.support.simulated_machine import Job, SimulatedMachine, one_fault, simulate

JOB = 'echo "using $2"; echo "$1 $2" >> "$SEEN"'


def run(arguments, folder):
    """Returns all that was printed or stored."""
    env = environment(None, {"SEEN": str(folder.parent / "seen")})
    done = execute([MPIWHY, *arguments], cwd=folder, env=env)
    files = [path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts]
    return b"".join([done.stdout, done.stderr, *(path.read_bytes() for path in files)])


@pytest.mark.parametrize(
    "arguments",
    [
        ["scale", "--ranks=2", "--json=r.json", "--", "env", "N={n}", "sh", "job.sh", "--token", "made-up-1"],
        ["compare", "--repeat=1", "--json=r.json", "sh job.sh --token made-up-1", "KEY_A=1 API_KEY=made-up-2 sh job.sh --token made-up-1 | cat"],
        ["bisect", "HEAD~", "HEAD", "--by=ending", "--json=r.json", "--build", "set -x; export SECRET=made-up-2", "--", "sh", "job.sh", "--token", "made-up-1"],
    ],
    ids=lambda arguments: arguments[0],
)  # fmt: skip
def test_an_experiment(arguments, tmp_path):
    history = History(tmp_path / "project")
    for number in range(2):
        history.commit({"job.sh": JOB, "n": str(number)})
    everything = run(arguments, history.root)
    assert set((tmp_path / "seen").read_text().splitlines()) == {"--token made-up-1"}
    assert f"using {masked('TOKEN')}".encode() in everything
    assert (history.root / "r.json").exists()
    assert b"made-up" not in everything


@pytest.mark.parametrize(
    "arguments",
    [
        ["check", "--launcher=openmpi-4.1", "--", "API_KEY=made-up-2", "mpirun", "-x", "HF_TOKEN=made-up-3", "-H", "localhost:999", "-n", "999"],
        ["plan", "--ranks=1", "--"],
    ],
    ids=lambda arguments: arguments[0],
)  # fmt: skip
def test_a_prediction(arguments, tmp_path):
    verb, *rest = arguments
    everything = run([verb, "--json=r.json", *rest, "./app", "--token", "made-up-1"], tmp_path)
    assert f'./app --token "{masked("TOKEN")}"'.encode() in everything
    assert ((tmp_path / "r.json").exists(), b"made-up" in everything) == (True, False)


def test_a_log_that_is_read(tmp_path):
    lines = ["[0] error: login with password=made-up-1 failed"] * 500
    lines.append("mpirun noticed that process rank 0 exited on signal 9 (Killed), token=made-up-2")
    (tmp_path / "log").write_text("\n".join(lines))
    (tmp_path / "out").mkdir()
    everything = run(["read", "../log", "--json=r.json"], tmp_path / "out")
    assert (b"login with password=${" in everything, b"made-up" in everything) == (True, False)


def test_a_fix_that_needs_a_value_from_inside_a_script_is_not_run(monkeypatch):
    real = SimulatedMachine.observe

    def observe(machine, line, limit_s):
        run, candidates = real(machine, line, limit_s)
        for candidate in candidates:
            candidate.line.env["SLURM_EXPORT_ENV"] = f"TOKEN={masked('TOKEN')}"
        return run, candidates

    monkeypatch.setattr(SimulatedMachine, "observe", observe)
    result, machine = simulate(one_fault(fast=Job(1.0)))
    assert (machine.runs, result.trials[0].verdict) == (["original"], "not tried")
    assert "it needs TOKEN" in result.trials[0].reason
