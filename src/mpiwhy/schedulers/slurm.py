"""Slurm's allocations."""

import re

from mpiwhy.cpulist import whole_number
from mpiwhy.errors import Unpredictable
from mpiwhy.schedulers.base import Env, Scheduler
from mpiwhy.schedulers.hostlist import hosts_in_list

_GPU_SETTINGS = ("SLURM_GPUS", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")


def _by_host(names: list[str], counts: str) -> list[tuple[str, int]]:
    """From a list such as `8(x2),4`. Nothing if it does not fit the hosts."""
    runs = re.findall(r"([1-9]\d{0,5})(?:\(x(\d{1,5})\))?", counts)
    if len(names) != sum(int(repeats or 1) for _, repeats in runs):
        return []
    each = [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]
    return list(zip(names, each, strict=True))


class Slurm(Scheduler):
    title = "Slurm"
    step_variable = "SLURM_STEP_ID"
    allocate_command, step_command = "salloc", "srun"
    daemons = ("slurmstepd",)
    settings = (
        *("SLURM_CPU", "SLURM_TRES_PER", "SLURM_JOB_CPUS", "SLURM_STEP_NODELIST"),
        *("SLURM_STEP_TASKS", "SLURM_HINT", "SLURM_THREADS_PER_CORE"),
        *("SLURM_JOB_NODELIST", *_GPU_SETTINGS),
    )
    why_step_waits = (
        "Slurm has not created the step, which is one run of srun; "
        "another step may hold the CPUs or the memory."
    )
    step_advice = "Let steps share CPUs with --overlap, or give each its own with --exact and --mem"

    def slots(self, env: Env) -> list[tuple[str, int]]:
        if "SLURM_JOBID" not in env and self.job_variable not in env:
            return []
        names = hosts_in_list(env.get("SLURM_NODELIST", ""))
        if not (slots := _by_host(names, env.get("SLURM_TASKS_PER_NODE", ""))):
            raise Unpredictable(
                "SLURM_NODELIST and SLURM_TASKS_PER_NODE do not describe the allocation"
            )
        return slots

    def step_hosts(self, env: Env) -> list[str]:
        return hosts_in_list(env.get("SLURM_STEP_NODELIST", ""))

    def cpus_granted(self, env: Env) -> int | None:
        """From a list such as `8(x2),4`."""
        counts = re.findall(r"(?:^|,)(\d{1,6})", env.get("SLURM_JOB_CPUS_PER_NODE", ""))
        return max(map(int, counts), default=None)

    def cpus_by_host(self, env: Env) -> list[tuple[str, int]]:
        names = hosts_in_list(env.get("SLURM_JOB_NODELIST", ""))
        return _by_host(names, env.get("SLURM_JOB_CPUS_PER_NODE", ""))

    def grants_gpus(self, env: Env) -> bool:
        return any(name.startswith(_GPU_SETTINGS) and env[name] for name in env)

    def threads_counted(self, env: Env) -> int | None:
        if "nomultithread" in env.get("SLURM_HINT", ""):
            return 1
        return whole_number(env.get("SLURM_THREADS_PER_CORE")) or None


SLURM = Slurm("SLURM_JOB_ID")
