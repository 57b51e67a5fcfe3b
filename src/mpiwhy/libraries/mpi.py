"""MPI libraries: how each is recognised, and how it waits."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

_VERSION_TEXTS = (
    ("intel", r"Intel\(R\) MPI Library (\d[\w.]*)"),
    ("openmpi", r"Open MPI v?(\d[\w.]*)"),
    ("mvapich", r"MVAPICH2? Version\s*:\s*(\d[\w.]*)"),
    ("cray-mpich", r"CRAY MPICH version (\d[\w.]*)"),
    ("mpich", r"MPICH Version:\s*(\d[\w.]*)"),
)
_TITLES = {
    "intel": "Intel MPI",
    "openmpi": "Open MPI",
    "mvapich": "MVAPICH",
    "cray-mpich": "Cray MPICH",
    "mpich": "MPICH",
    "srun": "Slurm",
    "unknown": "an unknown launcher",
}
_MPI_FILE = re.compile(
    r"libmpi|libopen(_mpi|-pal|-rte)|(lib)?mca_|libuc[cpstm]\b|libfabric|lib.*-fi\.so|libpsm"
    r"|lib(pmi2?|pals|cxi|hcoll)\b"
)
# Cray builds its library for each compiler, and names it for that compiler and its version.
_CRAY_FILE = r"libmpi(ch)?_(gnu|cray|crayclang|intel|nvidia|nvhpc|pgi|aocc|amd)(_\d+)?\.so"
_MAIN_FILE = re.compile(rf"libmpi(ch|_abi|_ibm|_mt)?\.so|libopen_mpi\.so|{_CRAY_FILE}")


class Software(NamedTuple):
    """A library or a launcher."""

    name: str
    version: str | None

    def __str__(self) -> str:
        return f"{_TITLES.get(self.name, self.name)} {self.version or ''}".strip()

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d{1,6}", self.version or "")[:2]))


def family_of(path: str) -> tuple[str, ...]:
    """The libraries that have a file of this name and ABI number; empty for any other."""
    name = os.path.basename(path)
    if re.match(_CRAY_FILE, name):
        return ("cray-mpich",)
    if name.startswith("libopen_mpi."):  # from version 6, the part below both of its ABIs
        return ("openmpi",)
    number = name.partition(".so.")[2].partition(".")[0]
    return {"40": ("openmpi",), "12": ("mpich", "intel", "mvapich")}.get(number, ())


def identify_library(version_text: str, path: str, launcher: Software | None) -> Software | None:
    for name, pattern in _VERSION_TEXTS:
        if match := re.search(pattern, version_text):
            return Software(name, match[1])
    # Without the probe only its file is known, which tells the family.
    if launcher and launcher.name in family_of(path) and not version_text:
        return launcher
    if family_of(path) == ("cray-mpich",):
        return Software("cray-mpich", None)
    return Software(os.path.basename(path), None) if path else None


def library_among(paths: Iterable[str]) -> str:
    """Of several, the first whose name tells its family."""
    found = [path for path in paths if _MAIN_FILE.match(os.path.basename(path))]
    return next(filter(family_of, found), found[0] if found else "")


def is_part_of_mpi(path: str) -> bool:
    return bool(_MPI_FILE.match(os.path.basename(path)))


def yield_switch(library: Software | None) -> dict[str, str]:
    """The variables that make it yield while it waits; empty where none is known to work."""
    if library and library.name == "mpich" and library.release >= (5, 0):
        throttle = "MPIR_CVAR_CH4_PROGRESS_THROTTLE"
        return {throttle: "1", f"{throttle}_NO_PROGRESS_COUNT": "1"}
    switches = {
        "openmpi": {"OMPI_MCA_mpi_yield_when_idle": "1"},
        "intel": {"I_MPI_THREAD_YIELD": "2", "I_MPI_SPIN_COUNT": "1"},
        "mvapich": {"MV2_USE_BLOCKING": "1"} if library and library.release < (3,) else {},
    }
    return switches.get(library.name, {}) if library else {}


def sleep_switch(library: Software | None, nanoseconds: int) -> dict[str, str]:
    """The variables that turn its yield into a sleep. They do not turn yielding on."""
    if not (library and library.name == "openmpi" and library.release >= (5,)):
        return {}
    return {
        "OMPI_MCA_threads_pthreads_nanosleep_time": str(nanoseconds),
        "OMPI_MCA_threads_pthreads_yield_strategy": "nanosleep",
    }


def is_set_to_yield(library: Software | None, settings: Mapping[str, str]) -> bool:
    if library and library.name == "intel":  # it decides by itself
        return settings.get("I_MPI_THREAD_YIELD") not in ("0", "1")
    switch = yield_switch(library)
    return bool(switch) and switch.items() <= settings.items()


def never_yields_in(library: Software | None, call: str | None) -> bool:
    """Whatever its switches say."""
    return bool(library and library.name == "intel" and re.search("(?i)probe|test", call or ""))


def why_it_spins(library: Software | None, settings: Mapping[str, str]) -> str:
    """For the libraries whose waiting does not depend on the launcher."""
    if not library:
        return "The ranks poll for messages and do not give up their CPUs meanwhile."
    if library.name == "mpich" and library.release >= (5, 0):
        return f"{library} does not detect oversubscription, and by default yields too rarely."
    if library.name == "mpich":
        return (
            f"{library} never yields while it waits and has no working switch for it: "
            "MPIR_CVAR_POLLS_BEFORE_YIELD and MPIR_CVAR_ENABLE_HEAVY_YIELD do not help."
        )
    if library.name == "intel" and not is_set_to_yield(library, settings):
        return f"I_MPI_THREAD_YIELD={settings['I_MPI_THREAD_YIELD']} keeps Intel MPI from yielding."
    if library.name == "intel":
        return "Intel MPI yields only in some calls, and only if it sees more ranks than cores."
    return f"{library} polls while it waits."
