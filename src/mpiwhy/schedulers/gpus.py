"""Which of a node's GPUs a scheduler has granted, by the variables of a process there."""

import re
from typing import NamedTuple

from mpiwhy.cpulist import whole_number
from mpiwhy.schedulers.base import Env
from mpiwhy.schedulers.tres import gpus_in

FORESEEN_GPUS = "MPIWHY_FORESEEN_GPUS"  # how many a batch job that is only read has on a node
# PBS, LSF and Flux tell a job its GPUs only through the runtimes' own variables. These show that
# one of them has started the process, and unlike the ids of their jobs they name no server.
_STARTED_BY = ("PBS_ENVIRONMENT", "LSB_DJOB_NUMPROC", "FLUX_JOB_ID")
_COUNTS = "SLURM_GPUS"  # begins the names of those that count them for a job, a node or a task
SETTINGS = (*_STARTED_BY, _COUNTS, "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")
_LISTS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


class Grant(NamedTuple):
    gpus: int  # how many; 0 if only the runtime's variable tells
    numbers: tuple[int, ...]  # places among all the node's GPUs, which is usually PCI order
    is_for_a_step: bool  # and no other step of the job has them meanwhile


def grant_in(env: Env) -> Grant | None:
    """A step inherits SLURM_JOB_GPUS from the first node, so its own variable comes first."""
    if foreseen := whole_number(env.get(FORESEEN_GPUS)):
        return Grant(foreseen, (), False)
    is_step = "SLURM_STEP_GPUS" in env
    listed = env.get("SLURM_STEP_GPUS" if is_step else "SLURM_JOB_GPUS", "").split(",")
    numbers = tuple(number for number in map(whole_number, listed) if number is not None)
    if numbers:
        count = whole_number(env.get("SLURM_GPUS_ON_NODE")) or 0
        return Grant(max(count, len(numbers)), numbers, is_step)
    lists_any = any(re.match(r"[0-9]|GPU-|MIG-", env.get(name, "")) for name in _LISTS)
    return Grant(0, (), False) if lists_any and any(name in env for name in _STARTED_BY) else None


def job_has_gpus(env: Env) -> bool:
    """On any of its nodes. The shell of `salloc` has only the counts that were asked for."""
    counts = (gpus_in(value) for name, value in env.items() if name.startswith(_COUNTS))
    return grant_in(env) is not None or any(counts)
