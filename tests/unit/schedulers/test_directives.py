"""The variables are those that the real sbatch gave on such nodes."""

import pytest

from mpiwhy.errors import Unpredictable
from mpiwhy.schedulers import registry
from mpiwhy.schedulers.gpus import job_has_gpus
from mpiwhy.schedulers.sbatch import SBATCH
from mpiwhy.topology.synthetic import parse_description

MACHINE = parse_description("pack:2 numa:1 core:4 pu:2")


def variables(options, release):
    directives, _ = SBATCH.options(options.split(), None)
    return SBATCH.allocate(directives, MACHINE, release, whole=False).variables


@pytest.mark.parametrize(
    ("options", "tasks", "on_nodes", "cpus"),
    [
        ("-J x", None, "2", "2"),
        ("-N2 -c4", None, "1(x2)", "4(x2)"),
        ("-n3 -c3", "3", "3", "10"),
        ("-n20", "20", "16,4", "16,4"),
        ("-N2 --ntasks-per-node=3", "6", "3(x2)", "4(x2)"),
        ("-N1 --exclusive -c4", None, "4", "16"),
        ("-N2 -n6 --exclusive", "6", "3(x2)", "16(x2)"),
        ("-n2 -c3 --hint=nomultithread", "2", "2", "6"),
        ("-N1 --exclusive --hint=nomultithread", "1", "1", "8"),
        ("-n3 --ntasks-per-core=1", "3", "3", "6"),
        ("-N2 --gpus-per-node=2 --cpus-per-gpu=3", None, "6(x2)", "6(x2)"),
        ("-N1 --gres=gpu:2 --ntasks-per-gpu=2", "4", "4", "4"),
        ("-N2 --gpus-per-task=1", "2", "1(x2)", "2(x2)"),
        ("-N1 -n20 -O", "20", "20", "2"),
        ("-N1 --mincpus=6", None, "6", "6"),
        ("-N2 -n1", "1", "1", "2"),
    ],
)
def test_what_slurm_grants(options, tasks, on_nodes, cpus):
    told = variables(options, (24, 5))
    names = ("SLURM_NTASKS", "SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE")
    assert tuple(told[name] for name in names) == (tasks, on_nodes, cpus)


def test_the_variables_for_gpus_changed_with_the_version():
    names = ("SLURM_GPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_TRES_BIND", "SLURM_GPUS_ON_NODE")
    old, new = (variables("-n2 -c2 --gpus-per-task=1", release) for release in [(23, 2), (24, 5)])
    assert [old[name] for name in names] == ["1", None, None, "2"]
    assert [new[name] for name in names] == [None, "cpu=2,gres/gpu=1", "gres/gpu:per_task:1", "2"]


@pytest.mark.parametrize(
    "options",
    [
        "--gres=nic:1,gpu:a100:2,gpu:v100",
        "--gpus-per-node=a100:2,v100:1",
        "--gpus=a100:2,v100:1",
        "-n3 --tres-per-task=cpu=2,gres/gpu=1",
    ],
)
def test_gpus_are_counted_in_every_spelling(options):
    assert variables(f"-N1 {options}", (24, 5))["SLURM_GPUS_ON_NODE"] == "3"


@pytest.mark.parametrize(("asked", "has_gpus"), [("a100:2", True), ("0", False), ("", False)])
def test_a_job_that_asks_for_no_gpus_has_none(asked, has_gpus):
    assert job_has_gpus({"SLURM_JOB_ID": "1", "SLURM_GPUS_PER_NODE": asked}) == has_gpus


def test_the_slots_of_a_real_pbs_or_lsf_job(tmp_path):
    (tmp_path / "nodes").write_text("a\na\nb\n")
    in_pbs = {"PBS_JOBID": "1", "PBS_NODEFILE": str(tmp_path / "nodes")}
    in_lsf = {"LSB_JOBID": "1", "LSB_MCPU_HOSTS": "a 2 b 1 "}
    assert registry.slots(in_pbs) == registry.slots(in_lsf) == [("a", 2), ("b", 1)]
    with pytest.raises(Unpredictable, match="PBS_NODEFILE"):
        registry.slots({"PBS_JOBID": "1"})
