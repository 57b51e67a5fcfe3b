"""MVAPICH. Up to version 3 the library pins each rank inside MPI_Init, whatever the launcher did.

This follows hwloc_bind.c of MVAPICH2 2.3.7. Version 4 is built on MPICH 4, and pins nothing.
"""

import os
import re
from typing import Any

from mpiwhy.cpulist import parse_cpus, positive
from mpiwhy.errors import Refused, not_modelled
from mpiwhy.libraries.base import MpiLibrary, Settings
from mpiwhy.libraries.mpich import MPICH_ABI
from mpiwhy.topology.machine import Cpus, Machine

_PLACING = ("CPU_MAPPING", "CPU_BINDING_POLICY", "CPU_BINDING_LEVEL", "HYBRID_BINDING_POLICY")


class MvapichLibrary(MpiLibrary):
    """One of unknown version is taken for MVAPICH2."""

    name = "mvapich"
    title = "MVAPICH"
    version_text = r"MVAPICH2? Version\s*:\s*(\d[\w.]*)"
    file = MPICH_ABI
    settings = ("MV2_", "MVP_")

    @property
    def yield_switch(self) -> dict[str, str]:
        return {"MV2_USE_BLOCKING": "1"} if self.release < (3,) else {}

    def _variable(self, name: str) -> str:
        return ("MVP_" if self.release >= (3,) else "MV2_") + name

    def _pinning_switch(self, settings: Settings) -> str | None:
        """The variable that must be 0 to stop its pinning; None if it does not pin."""
        if self.release >= (4,) or _is_on(settings.get(self._variable("SUPPORT_DPM"), "")):
            return None
        switch = self._variable("ENABLE_AFFINITY")
        return switch if _is_on(settings.get(switch, "1")) else None

    def without_pinning(self, settings: Settings) -> dict[str, str]:
        return {switch: "0"} if (switch := self._pinning_switch(settings)) else {}

    def why_pinned(self, settings: Settings) -> str | None:
        if not (switch := self._pinning_switch(settings)):
            return None
        given = (name for name in map(self._variable, _PLACING) if name in settings)
        how = next((f"as {name}={settings[name]} says" for name in given), "to one CPU")
        return f"{self.label} binds each rank {how} inside MPI_Init, unless {switch}=0 is set"

    def masks_after_init(self, settings: Settings, node: Machine, ranks: int) -> list[Cpus] | None:
        if not (switch := self._pinning_switch(settings)):
            return None
        if ranks > len(node.cpus):
            cause = "MVAPICH's MPI_Init ends a job that has more ranks than CPUs on a node"
            raise Refused(cause, f"Ask for fewer ranks, or set {switch}=0.")
        mapping, policy, *finer = map(self._variable, _PLACING)
        if mapping in settings:
            return _mapped(mapping, settings[mapping], node, ranks)
        if name := next((name for name in finer if name in settings), None):
            raise not_modelled(f"{name}={settings[name]}")
        each = 1
        if policy in settings:
            if settings[policy] not in ("hybrid", "HYBRID"):
                raise not_modelled(f"{policy}={settings[policy]}")
            sizes = (self._variable("THREADS_PER_PROCESS"), "OMP_NUM_THREADS")
            each = next((positive(settings[name], name) for name in sizes if name in settings), 1)
        firsts = [min(core) for core in node.usable_cores]
        if ranks * each > len(firsts):
            raise not_modelled(f"{switch} with more threads than cores")
        return [frozenset(firsts[rank * each : (rank + 1) * each]) for rank in range(ranks)]


def _is_on(value: str) -> bool:
    return bool(re.match(r"\s*[+-]?0*[1-9]", value))  # as atoi reads it


def _mapped(variable: str, mapping: str, node: Machine, ranks: int) -> list[Cpus]:
    """`0,1:2-3` gives two ranks two CPUs each."""
    if re.fullmatch(r"[0-9]{1,6}([-,:][0-9]{1,6})*", mapping):
        masks = [parse_cpus(entry) for entry in mapping.split(":")[:ranks]]
        if len(masks) == ranks and all(mask <= node.allowed for mask in masks):
            return masks
    raise not_modelled(f"{variable}={mapping}")


def may_be_its_hydra(version_text: str, folder: str) -> bool:
    """That tells only the version of the MPICH from which it was taken."""
    if not version_text.startswith("HYDRA"):
        return False
    has_its_tools = any(os.path.exists(f"{folder}/{name}") for name in ("mpiname", "mpirun_rsh"))
    return has_its_tools or bool(re.search("(?i)mvapich|ch3:(mrail|psm)", version_text))


def version_line(hydra_text: str, told: str) -> str:
    """`told` is what the mpichversion beside it printed. Empty if that belongs to an MPICH."""
    if told.startswith(("MVAPICH", "MPICH")):
        return told.partition("\n")[0] + "\n" if told.startswith("MVAPICH") else ""
    if named := re.search(r"(?i)mvapich2?[-/_](\d(?:\.\d+)+)", hydra_text):
        return f"MVAPICH Version: {named[1]}\n"
    hydra = re.search(r"Version:\s+(\d)\.(\d)", hydra_text)
    major = 2 if not hydra or hydra.groups() < ("3", "4") else hydra[1]
    return f"MVAPICH Version: {major}\n"


def is_started_by_hydra(launch: Any) -> bool:
    """Its other launcher, mpirun_rsh, takes none of Hydra's options."""
    is_its_own = launch.launcher is not None and launch.launcher.name == "mvapich"
    return is_its_own and bool(launch.words) and not launch.words[0].endswith("_rsh")


def _own(library: Any) -> MpiLibrary:
    is_own = library and library.name == "mvapich"
    return MvapichLibrary(str(library), library.release) if is_own else MpiLibrary()


def without_pinning(library: Any, settings: Settings) -> dict[str, str]:
    return _own(library).without_pinning(settings)


def why_pinned(library: Any, settings: Settings) -> str | None:
    return _own(library).why_pinned(settings)
