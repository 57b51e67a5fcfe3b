"""MVAPICH. Up to version 3 the library pins each rank inside MPI_Init, whatever the launcher did.

This follows hwloc_bind.c of MVAPICH2 2.3.7. Version 4 is built on MPICH 4, and pins nothing.
"""

import os
import re
from collections.abc import Mapping

from mpiwhy.launchers.launch import Launch
from mpiwhy.libraries.mpi import Software

PLACING = ("CPU_MAPPING", "CPU_BINDING_POLICY", "CPU_BINDING_LEVEL", "HYBRID_BINDING_POLICY")


def may_be_its_hydra(version_text: str, folder: str) -> bool:
    """That tells only the version of the MPICH from which it was taken."""
    if not version_text.startswith("HYDRA"):
        return False
    has_its_tools = any(os.path.exists(f"{folder}/{name}") for name in ("mpiname", "mpirun_rsh"))
    return has_its_tools or bool(re.search("(?i)mvapich|ch3:(mrail|psm)", version_text))


def is_started_by_hydra(launch: Launch) -> bool:
    """Its other launcher, mpirun_rsh, takes none of Hydra's options."""
    is_its_own = launch.launcher is not None and launch.launcher.name == "mvapich"
    return is_its_own and bool(launch.words) and not launch.words[0].endswith("_rsh")


def version_line(hydra_text: str, told: str) -> str:
    """`told` is what the mpichversion beside it printed. Empty if that belongs to an MPICH."""
    if told.startswith(("MVAPICH", "MPICH")):
        return told.partition("\n")[0] + "\n" if told.startswith("MVAPICH") else ""
    if named := re.search(r"(?i)mvapich2?[-/_](\d(?:\.\d+)+)", hydra_text):
        return f"MVAPICH Version: {named[1]}\n"
    hydra = re.search(r"Version:\s+(\d)\.(\d)", hydra_text)
    major = 2 if not hydra or hydra.groups() < ("3", "4") else hydra[1]
    return f"MVAPICH Version: {major}\n"


def _pinning_prefix(library: Software | None) -> str | None:
    """Of its variables. One of unknown version is taken for MVAPICH2."""
    if not library or library.name != "mvapich" or library.release >= (4,):
        return None
    return "MVP_" if library.release >= (3,) else "MV2_"


def _is_on(value: str) -> bool:
    return bool(re.match(r"\s*[+-]?0*[1-9]", value))  # as atoi reads it


def pinning_switch(library: Software | None, settings: Mapping[str, str]) -> str | None:
    """The variable that must be 0 to stop the library's pinning; None if it does not pin."""
    if not (prefix := _pinning_prefix(library)) or _is_on(settings.get(f"{prefix}SUPPORT_DPM", "")):
        return None
    switch = f"{prefix}ENABLE_AFFINITY"
    return switch if _is_on(settings.get(switch, "1")) else None


def without_pinning(library: Software | None, settings: Mapping[str, str]) -> dict[str, str]:
    """The variables with which the launcher's binding stays."""
    switch = pinning_switch(library, settings)
    return {switch: "0"} if switch else {}


def why_pinned(library: Software | None, settings: Mapping[str, str]) -> str | None:
    if not (switch := pinning_switch(library, settings)):
        return None
    names = (switch.removesuffix("ENABLE_AFFINITY") + name for name in PLACING)
    how = next((f"by {name}={settings[name]}" for name in names if name in settings), "to one CPU")
    return f"{library} pins each rank {how} inside MPI_Init, unless {switch}=0"
