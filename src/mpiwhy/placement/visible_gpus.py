"""Which GPUs a job would have on a node, and which of them each of its ranks would see."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mpiwhy.launchers.gpus import VARIABLES, GpuGrant
from mpiwhy.topology.devices import Device
from mpiwhy.topology.machine import Machine

Env = Mapping[str, str | None]


class VisibleGpus(NamedTuple):
    gpus: Sequence[Device]  # the job's. Where the scheduler chooses which, they lie nowhere
    by_rank: Sequence[tuple[int, ...]]  # for each local rank, positions in `gpus`
    were_asked_for: bool
    is_exact: bool  # or only how many ranks see each GPU is known, and not which
    why: str  # the flag or the variable that narrows what the ranks see, as a clause
    script: str = ""  # in front of the program, if it is what narrows that


def job_gpus(machine: Machine, grant: GpuGrant) -> Sequence[Device]:
    if grant.has_none:
        return ()
    if not grant.names or len(grant.names) == len(machine.gpus):
        return machine.gpus
    vendor = machine.gpus[0].vendor if machine.gpus else next(iter(VARIABLES))
    return [Device(f"gpu{name}", frozenset(), vendor, name) for name in grant.names]


def at_launch(gpus: Sequence[Device], grant: GpuGrant, local_rank: int) -> dict[str, str]:
    """The variables that the launcher sets for a rank, whatever they were before."""
    if not grant.variables:
        return {}
    own = grant.by_rank[local_rank] if grant.by_rank else range(len(gpus))
    return dict.fromkeys(grant.variables, ",".join(gpus[at].name for at in own))


def _narrowing(names: Sequence[str], given: Env, final: Env) -> tuple[str, str] | None:
    """The variable that the user has set for a rank, and its value."""
    changed = (name for name in names if final.get(name) not in (None, given.get(name)))
    return next(((name, final[name] or "") for name in changed), None)


def visible_gpus(
    machine: Machine, grant: GpuGrant, listed: Sequence[Env], envs: Sequence[Env]
) -> VisibleGpus | None:
    """For each rank, `listed` is from `at_launch`, and `envs` has the variables with which its
    program starts. None if it cannot be told."""
    gpus = job_gpus(machine, grant)
    positions = {gpu.name: at for at, gpu in enumerate(gpus)}
    # With no topology, the vendor is a guess.
    vendors = [gpus[0].vendor] if machine.gpus else list(VARIABLES)
    names = list(dict.fromkeys(name for vendor in vendors for name in VARIABLES[vendor]))
    by_rank, values = [], dict[tuple[str, str], None]()
    for rank, env in enumerate(envs):
        own = grant.by_rank[rank] if grant.by_rank else tuple(range(len(gpus)))
        given = listed[rank] or dict.fromkeys(names, ",".join(grant.names) or None)
        if narrowed := _narrowing(names, given, env):
            entries = narrowed[1].replace(",", " ").removeprefix("-1").split()
            # A cgroup may have renumbered the GPUs of a task.
            if len(own) < len(gpus) or not all(entry.isdigit() for entry in entries):
                return None
            own = tuple(positions[entry] for entry in entries if entry in positions)
            values[narrowed] = None
        by_rank.append(own)
    why = grant.why
    if len(values) == 1:
        why = "every rank has `{}={}`".format(*next(iter(values)))
    elif values:
        why = f"the ranks get their {next(iter(values))[0]} from the command before the program"
    return VisibleGpus(gpus, by_rank, bool(grant.names), grant.is_exact or bool(values), why)
