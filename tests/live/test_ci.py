import json
import os
import re
import shutil

import pytest

from tests.support import labs
from tests.support.jobs import MPIWHY, environment, execute, observe, stack_named
from tests.support.stacks import ROOT


def test_open_mpi_5_fails_a_baseline_of_open_mpi_4_by_its_fences(tmp_path):
    old, new = stack_named("openmpi-4.1"), stack_named("openmpi-5.0")
    before = observe(old, f"{old.launcher} -n 2 ./hello", tmp_path, options=["--max=fences.init=2"])
    assert before.status == 0
    options = ["--baseline", before.directory]
    after = observe(new, f"{new.launcher} -n 2 ./hello", tmp_path, options=options)
    assert (after.status, after.result["exit_code"]) == (1, 0)
    assert "Fences in MPI_Init went from 2 to 4" in after.stderr


@pytest.mark.full
@pytest.mark.parametrize(("budget", "status"), [("finalize=5", 0), ("init=0", 1)])
def test_the_slurm_recipe(budget, status, shared):
    stack, page = stack_named("mpich-5.0"), (ROOT / "docs" / "ci.md").read_text()
    recipe = re.search(r"(?s)```sh\n(#!.*?)```", page)[1]
    (shared / "job.sh").write_text(recipe.replace("finalize=5", budget))
    shutil.copy(stack.build("hello"), shared / "app")
    variables = {"PATH": f"{os.path.dirname(MPIWHY)}:{stack.path}", "SLURM_MPI_TYPE": "pmi2"}
    command = [*labs.slurm(), "sbatch", "--wait", "job.sh"]
    done = execute(command, cwd=shared, env=environment(stack, variables))
    assert done.returncode == status, (shared / "slurm-1.out").read_text()
    result = json.loads((shared / "mpiwhy-1.json").read_text())
    assert result["jobs"][0]["hosts"] == ["node2", "node3"]
    assert [gate["passed"] for gate in result["gates"]] == [True, not status]


@pytest.mark.full
def test_a_job_in_which_one_rank_idles_fails_a_minimum_efficiency(tmp_path):
    stack = stack_named("openmpi-4.1")
    options = ["--min=efficiency.parallel=80%", "--max=peak_memory_bytes=2G"]
    seen = observe(stack, f"{stack.launcher} -n 2 ./known_waits 10000 0", tmp_path, options=options)
    passed = {gate["what"]: gate["passed"] for gate in seen.result["gates"]}
    assert (seen.status, passed) == (1, {"efficiency.parallel": False, "peak_memory_bytes": True})
