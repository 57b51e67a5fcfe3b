"""What the variables of an allocation tell."""

import pytest

from mpiwhy.errors import Unpredictable
from mpiwhy.schedulers import registry

SLURM = {
    "SLURM_JOB_ID": "7",
    "SLURM_NODELIST": "n[08-10]",
    "SLURM_TASKS_PER_NODE": "4(x2),2",
    "SLURM_JOB_CPUS_PER_NODE": "8(x2),4",
}


def test_outside_an_allocation_nothing_is_claimed():
    assert not registry.in_allocation({})
    assert (registry.slots({}), registry.cpus_granted({}), registry.step_of({})) == ([], None, "")


def test_slurm_tells_its_hosts_and_cpus():
    assert registry.slots(SLURM) == [("n08", 4), ("n09", 4), ("n10", 2)]
    assert (registry.cpus_granted(SLURM), registry.job_settings(SLURM)) == (
        8,
        {"SLURM_JOB_ID": "7"},
    )
    assert registry.step_of(SLURM | {"SLURM_STEP_ID": "3"}) == "7.3"


@pytest.mark.parametrize("variable", ["PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE", "COBALT_JOBID"])
def test_a_scheduler_known_only_by_its_variable_is_not_taken_for_slurm(variable):
    with pytest.raises(Unpredictable, match=variable):
        registry.slots(SLURM | {variable: "1"})


def test_the_commands_that_submit_and_allocate():
    assert registry.submits(["/usr/bin/sbatch", "job.sh"])
    assert not any(map(registry.submits, ([], [""], ["echo", "sbatch"])))
    assert registry.allocates(["timeout", "9", "salloc", "srun"])
    assert not registry.allocates(["", "srun"])
