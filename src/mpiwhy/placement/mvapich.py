"""The masks that MVAPICH gives its ranks inside MPI_Init, in place of the launcher's."""

import re
from collections.abc import Mapping
from dataclasses import replace

from mpiwhy.cpulist import parse_cpus
from mpiwhy.launchers.context import Binding
from mpiwhy.launchers.errors import Refused, not_modelled, positive
from mpiwhy.libraries import mvapich
from mpiwhy.libraries.mpi import Software
from mpiwhy.topology.machine import Cpus, Machine


def _mapped(mapping: str, source: str, machine: Machine, ranks: int) -> list[Cpus]:
    """`0,1:2-3` gives two ranks two CPUs each."""
    if not re.fullmatch(r"[0-9]{1,6}([-,:][0-9]{1,6})*", mapping):
        raise not_modelled(source)
    masks = [parse_cpus(entry) for entry in mapping.split(":")[:ranks]]
    if len(masks) < ranks or not all(mask <= machine.allowed for mask in masks):
        raise not_modelled(source)
    return masks


def masks_after_init(
    library: Software | None, settings: Mapping[str, str], machine: Machine, ranks: int
) -> list[Cpus] | None:
    """For the ranks of one node; None if the library leaves their masks alone."""
    if not (switch := mvapich.pinning_switch(library, settings)):
        return None
    if ranks > sum(map(len, machine.cores)):
        cause = "MPI_Init ends a job that has more ranks than CPUs on a node"
        raise Refused(cause, f"Ask for fewer ranks, or set {switch}=0.")
    prefix = switch.removesuffix("ENABLE_AFFINITY")
    mapping, policy, *finer = (prefix + name for name in mvapich.PLACING)
    if mapping in settings:
        return _mapped(settings[mapping], f"{mapping}={settings[mapping]}", machine, ranks)
    if name := next((name for name in finer if name in settings), None):
        raise not_modelled(f"{name}={settings[name]}")
    each = 1
    if policy in settings:
        if settings[policy] not in ("hybrid", "HYBRID"):
            raise not_modelled(f"{policy}={settings[policy]}")
        sizes = (f"{prefix}THREADS_PER_PROCESS", "OMP_NUM_THREADS")
        each = next((positive(settings[name], name) for name in sizes if name in settings), 1)
    firsts = [min(core) for core in machine.usable_cores]
    if ranks * each > len(firsts):
        raise not_modelled(f"{switch} with more threads than cores")
    return [frozenset(firsts[rank * each : (rank + 1) * each]) for rank in range(ranks)]


def pinned_in_init(
    binding: Binding, library: Software | None, settings: Mapping[str, str], machine: Machine
) -> Binding | None:
    if not (masks := masks_after_init(library, settings, machine, len(binding.masks))):
        return None
    why = mvapich.why_pinned(library, settings)
    return replace(binding, masks=masks, why_bound=why, only_sizes=None)
