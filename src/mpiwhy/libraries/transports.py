"""The settings that choose each library's transports, and those that save it fences."""

import re
from collections.abc import Mapping

from mpiwhy.libraries.mpi import Software

OPEN_MPI_FENCES = {"init": 2, "finalize": 1}
_BTL, _PML = "OMPI_MCA_btl", "OMPI_MCA_pml"
_NO_SHARED_MEMORY = {
    "MPIR_CVAR_NOLOCAL": "1|y.*|t.*|on",
    "MPIR_CVAR_NO_LOCAL": "1|y.*|t.*|on",
    "MPICH_NO_LOCAL": "1|y.*|t.*|on",
    "I_MPI_SHM": "0|off|no|disable",
}


def _shared_memory_btl(library: Software) -> str:
    return "sm" if library.release >= (5,) else "vader"


def without_network(library: Software | None) -> dict[str, str]:
    """For a job on one node: no network transport is even opened."""
    if library and library.name == "openmpi":
        return {_BTL: f"self,{_shared_memory_btl(library)}", _PML: "ob1"}
    return {"I_MPI_FABRICS": "shm"} if library and library.name == "intel" else {}


def _including(choice: str, names: tuple[str, ...]) -> str | None:
    """A list such as `tcp,self` or `^sm`, changed to allow the first name; None for no list."""
    entries = choice.lstrip("^").split(",")
    if choice.startswith("^"):
        kept = [entry for entry in entries if entry not in names]
        return "^" + ",".join(kept) if kept else None
    return choice if set(entries) & set(names) else f"{names[0]},{choice}"


def with_shared_memory(
    library: Software | None, settings: Mapping[str, str]
) -> dict[str, str | None]:
    """Undoes the settings that keep ranks of one node from sharing memory; the network stays."""
    changes: dict[str, str | None] = {
        name: None
        for name, on in _NO_SHARED_MEMORY.items()
        if re.fullmatch(on, settings.get(name, "").lower())
    }
    if library and library.name == "openmpi" and _BTL in settings:
        changes[_BTL] = _including(settings[_BTL], (_shared_memory_btl(library), "vader", "sm"))
    if "UCX_TLS" in settings:
        changes["UCX_TLS"] = _including(settings["UCX_TLS"], ("sm", "shm", "mm", "posix", "all"))
    if settings.get("I_MPI_FABRICS") == "ofi":
        changes["I_MPI_FABRICS"] = "shm:ofi"
    return {name: value for name, value in changes.items() if value != settings[name]}


def fewer_fences(library: Software | None) -> dict[str, str]:
    """Drops the barriers of Init. The switch for its data exchange is racy in 5.0."""
    return {"OMPI_MCA_async_mpi_init": "1"} if library and library.name == "openmpi" else {}


def without_displays() -> dict[str, str]:
    return {"HWLOC_COMPONENTS": "-gl,-opencl"}
