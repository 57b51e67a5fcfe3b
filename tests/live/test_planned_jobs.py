"""The lines and scripts of `plan --nodes`, run on real nodes."""

import json
import shlex

import pytest

from mpiwhy.cpulist import parse_cpus
from tests.support import labs
from tests.support.jobs import MPIWHY, environment, execute, stack_named

SHOW = 'echo rank $(hostname) "$CUDA_VISIBLE_DEVICES" $(taskset -cp $$)'


def planned(folder, stack, *options):
    """For nodes like this machine, but with two GPUs."""
    cores = json.loads(execute([*labs.cluster(1), MPIWHY, "plan", "--ranks", "1", "--json", "-"], cwd=folder).stdout)["machine"]["cores"]  # fmt: skip
    node = f"[gpu:2] core:{cores} pu:{2 // cores}"
    command = [MPIWHY, "plan", "--json", "-", "--topology", node, "--gpus-per-rank", "1", *options]
    rank = f"{SHOW}; exec {shlex.quote(str(stack.build('hello')))}" if stack else SHOW
    done = execute([*command, "--", "sh", "-c", rank], env=environment(stack), cwd=folder)
    return json.loads(done.stdout)


def assert_is_the_plan(output, plan):
    rows = [line.split() for line in output.splitlines() if line.startswith("rank ")]
    real = sorted((row[1], f"gpu{row[2]}", sorted(parse_cpus(row[-1]))) for row in rows)
    hosts = ("node2", "node3")
    expected = [(host, *each["gpus"], each["cpus"]) for host in hosts for each in plan["placement"]]
    assert real == expected, output


@pytest.mark.parametrize("name", ["openmpi-4.1", "openmpi-5.0", "mpich-5.0", "intel"])
@pytest.mark.quick("openmpi-5.0")
def test_a_line_gives_each_rank_its_node_cpus_and_gpu(name, shared):
    stack = stack_named(name)
    plan = planned(shared, stack, "--nodes", "2", "--launcher", name.partition("-")[0])
    hosts = ["-H", "node2:8,node3:8"] if "openmpi" in name else ["-hosts", "node2,node3"]
    line = [*labs.cluster(), plan["argv"][0], *hosts, *plan["argv"][1:]]
    done = execute(line, env=environment(stack, plan["env"]), cwd=shared)
    assert_is_the_plan(done.stdout.decode() + done.stderr.decode(), plan)


@pytest.mark.parametrize("name", ["srun", "openmpi-4.1", "openmpi-5.0", "mpich-5.0"])
@pytest.mark.quick("srun")
def test_a_script_does_so_under_sbatch(name, shared):
    stack = stack_named(name) if name != "srun" else None
    plan = planned(shared, stack, "--nodes", "2", "--script", "--launcher", name.partition("-")[0])
    (shared / "job.sbatch").write_text(plan["script"])
    submit = shlex.split("sbatch --wait --time=1 --output=job.out job.sbatch")
    done = execute([*labs.slurm(), *submit], env=environment(stack, {"GPUS": "1"}), cwd=shared)
    assert done.returncode == 0, done.stderr
    assert_is_the_plan((shared / "job.out").read_text(), plan)
