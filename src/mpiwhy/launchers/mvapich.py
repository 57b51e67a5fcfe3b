"""The two launchers of MVAPICH: its own mpirun_rsh, and a copy of Hydra."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from mpiwhy.launchers.base import Launcher, Runner, Scheme
from mpiwhy.launchers.hydra.launcher import Hydra

if TYPE_CHECKING:
    from mpiwhy.launchers.launch import Launch


class MpirunRsh(Launcher):
    """It takes none of Hydra's options."""

    key = "mvapich"
    commands = ("mpirun_rsh", "mpiexec_rsh", "mpirun.mpirun_rsh", "mpiexec.mpirun_rsh")
    tells_version = True
    daemons = ("mpispawn",)
    # MVAPICH2's Hydra sets this rank too, beside its own.
    schemes = (
        Scheme("MV2_COMM_WORLD_RANK", ("MV2_COMM_WORLD_SIZE",), ("MPIRUN_ID",), "MPIRUN_ID"),
    )
    local_size_variables = ("MV2_COMM_WORLD_LOCAL_SIZE",)
    bookkeeping = "MV2_COMM_WORLD_"

    @classmethod
    def started(cls, launch: Launch) -> bool:
        return super().started(launch) and (not launch.words or launch.words[0].endswith("_rsh"))


class MvapichHydra(Hydra):
    key = "mvapich"
    aliases = ("mvapich2",)
    schemes = ()  # its ranks look like those of MPICH
    version_text = r"MVAPICH2? Version\s*:\s*(\d[\w.]*)"
    versions, is_planned_unasked = (None,), False

    @staticmethod
    def complete_version(text: str, folder: str, run: Runner) -> str:
        """It tells only the version of the MPICH from which it was taken."""
        if not text.startswith("HYDRA"):
            return text
        has_tools = any(os.path.exists(f"{folder}/{tool}") for tool in ("mpiname", "mpirun_rsh"))
        if not (has_tools or re.search("(?i)mvapich|ch3:(mrail|psm)", text)):
            return text
        return _version_line(text, run(os.path.join(folder, "mpichversion")) or "") + text


def _version_line(hydra_text: str, told: str) -> str:
    """`told` is what the mpichversion beside it printed. Empty if that belongs to an MPICH."""
    if told.startswith(("MVAPICH", "MPICH")):
        return told.partition("\n")[0] + "\n" if told.startswith("MVAPICH") else ""
    if named := re.search(r"(?i)mvapich2?[-/_](\d(?:\.\d+)+)", hydra_text):
        return f"MVAPICH Version: {named[1]}\n"
    hydra = re.search(r"Version:\s+(\d)\.(\d)", hydra_text)
    major = 2 if not hydra or hydra.groups() < ("3", "4") else hydra[1]
    return f"MVAPICH Version: {major}\n"
