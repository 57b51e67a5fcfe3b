"""Nodes and allocations for `check` and `plan`."""

CORES, THREADS = "pack:2 numa:1 core:8 pu:1", "pack:2 numa:1 core:8 pu:2"
FOUR_NODES = (
    "SLURM_JOB_ID=7 SLURM_JOB_NUM_NODES=4 SLURM_NODELIST='n[1-4]' SLURM_TASKS_PER_NODE='32(x4)'"
)
ONE_NODE = (
    "SLURM_JOB_ID=7 SLURM_JOB_NUM_NODES=1 SLURM_NODELIST=n1 SLURM_TASKS_PER_NODE=2 SLURM_NTASKS=2"
)


def problems(result):
    return [each["rule"] for each in result["findings"] if each["severity"] == "problem"]
