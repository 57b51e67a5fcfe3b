"""The schedulers that are known, and the questions that go to whichever of them can answer."""

import os
from collections.abc import Sequence

from mpiwhy.schedulers.base import Env, Scheduler
from mpiwhy.schedulers.flux import FLUX
from mpiwhy.schedulers.slurm import SLURM

# Slurm is last, since another scheduler may run inside its allocation.
SCHEDULERS = (
    Scheduler("PBS_JOBID"),
    Scheduler("LSB_JOBID"),  # LSF
    Scheduler("PE_HOSTFILE"),  # Grid Engine
    FLUX,
    Scheduler("COBALT_JOBID"),
    SLURM,
)
DAEMONS = tuple(name for each in SCHEDULERS for name in each.daemons)


def job_settings(env: Env) -> dict[str, str]:
    """The variables that name an allocation."""
    return {s.job_variable: env[s.job_variable] for s in SCHEDULERS if s.job_variable in env}


def in_allocation(env: Env) -> bool:
    return bool(job_settings(env))


def step_of(env: Env) -> str:
    """The same for all the ranks of one launch by a scheduler; empty for any other."""
    return next((each.step_of(env) for each in SCHEDULERS if each.step_variable in env), "")


def slots(env: Env) -> list[tuple[str, int]]:
    return next(filter(None, (each.slots(env) for each in SCHEDULERS)), [])


def step_hosts(env: Env) -> list[str]:
    return next(filter(None, (each.step_hosts(env) for each in SCHEDULERS)), [])


def cpus_granted(env: Env) -> int | None:
    return next(filter(None, (each.cpus_granted(env) for each in SCHEDULERS)), None)


def threads_counted(env: Env) -> int | None:
    return next(filter(None, (each.threads_counted(env) for each in SCHEDULERS)), None)


def submits(command: Sequence[str]) -> tuple[Scheduler, str] | None:
    """The scheduler to which this command only hands its work, and the words that do so."""
    words = [*map(os.path.basename, command[:1]), *command[1:]]
    for scheduler in SCHEDULERS:
        for name in scheduler.submit_commands:
            if name.split() == words[: len(name.split())]:
                return scheduler, name
    return None


def allocates(command: Sequence[str]) -> bool:
    names = set(filter(None, map(os.path.basename, command)))
    return any(each.allocate_command in names for each in SCHEDULERS)


def is_scheduler_daemon(process_name: str) -> bool:
    return process_name.startswith(DAEMONS)
