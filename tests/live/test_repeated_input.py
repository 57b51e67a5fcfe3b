"""A real job that takes its input from stdin, in each run of an experiment."""

import pytest

from tests.cases import OMPI4
from tests.support.jobs import MPIWHY, environment, execute, offline, stack_named


@pytest.mark.parametrize("name", [OMPI4, pytest.param("mpich-5.0", marks=pytest.mark.full)])
def test_a_file_is_replayed_and_a_pipe_costs_no_result(name, tmp_path):
    stack = stack_named(name)
    line = [stack.launcher, "-n", "{n}", stack.build("reads_input")]
    command = offline([MPIWHY, "scale", "--ranks=1,2", "--", *line])
    (tmp_path / "in.txt").write_text("100\n")
    with open(tmp_path / "in.txt") as stdin:
        done = execute(command, None, env=environment(stack), cwd=tmp_path, stdin=stdin)
    refused = execute(command, b"200\n", env=environment(stack), cwd=tmp_path)
    assert (done.returncode, refused.returncode) == (0, 2)
    assert (tmp_path / "result.txt").read_text() == "100 steps\n" * 2
