"""Sweeps of real jobs."""

import json

import pytest

from tests.support.jobs import (
    MPIWHY,
    build_what_is_named,
    environment,
    execute,
    offline,
    stack_named,
)

OVER_TCP = "mpiexec.openmpi --oversubscribe --mca pml ob1 --mca btl tcp,self -n {n}"


def sweep(options, words, scratch):
    stack = stack_named("openmpi-4.1")
    build_what_is_named(stack, words)
    files = ["--out", scratch / "runs", "--json", scratch / "result.json"]
    command = [MPIWHY, "scale", "--timeout", "30", *options, *files, "--", *words]
    done = execute(offline(command), env=environment(stack), cwd=stack.directory)
    print(done.stdout.decode(), done.stderr.decode())
    return done.returncode, done.stdout.decode(), json.loads((scratch / "result.json").read_bytes())


@pytest.mark.full
def test_goodbye_is_quadratic_and_its_times_are_withheld(tmp_path):
    options = ["--ranks", "2,4,8,16", "--forecast", "8000", "--output", tmp_path / "plot.png"]
    status, out, result = sweep(options, [*OVER_TCP.split(), "./goodbye"], tmp_path)
    storm, time = result["growth"]["connections.finalize"], result["growth"]["phases_s.finalize"]
    assert (status, storm["law"]) == (0, "quadratic")
    assert 3.1e7 < storm["forecast"]["8000"] < 3.3e7
    assert (time["law"], time["forecast"]) == ("unclear", {"8000": None})
    assert "oversubscribed" in time["withheld"]
    assert out.count("finalize-connection-storm:") == 1
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_hello_is_not(tmp_path):
    status, _, result = sweep(["--ranks", "2,4,8"], [*OVER_TCP.split(), "./hello"], tmp_path)
    laws = [result["growth"][name]["law"] for name in ("connections.finalize", "fences.init")]
    assert (status, laws) == (0, ["constant", "constant"])


def test_a_size_that_fails_or_has_other_ranks_is_left_out(tmp_path):
    script = "[ {n} = 1 ] && exit 7; exec mpiexec.openmpi --oversubscribe -n 2 ./hello"
    status, _, result = sweep(["--ranks", "1,2,3", "--repeat", "2"], ["sh", "-c", script], tmp_path)
    assert (status, result["exit_code"]) == (1, 7)
    assert [(run["ranks"], run["left_out"]) for run in result["runs"]] == [
        (1, "exited with status 7"),
        (2, None),
        (3, "had 2 ranks instead"),
        (2, None),
    ]
