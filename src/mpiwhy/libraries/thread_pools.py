"""Thread pools: how each is recognised from its threads' entry function, and what sizes it."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from mpiwhy.libraries.mpi import is_part_of_mpi


class Pool(NamedTuple):
    name: str
    sized_by: tuple[str, ...] = ()  # strongest first
    computes: bool = False  # its threads share out parallel work
    spins: bool = False  # by default its idle threads spin and do not yield
    default_size: str = "one thread for each CPU that the rank may use"


GOMP = Pool("OpenMP (libgomp)", ("OMP_NUM_THREADS",), computes=True, spins=True)
LLVM_OMP = Pool("OpenMP (libomp)", ("OMP_NUM_THREADS",), computes=True)
INTEL_OMP = Pool("OpenMP (libiomp5)", ("OMP_NUM_THREADS",), computes=True)
NVIDIA_OMP = Pool("OpenMP (libnvomp)", ("OMP_NUM_THREADS",), computes=True)
CRAY_OMP = Pool("OpenMP (libcraymp)", ("OMP_NUM_THREADS",), computes=True)
IBM_OMP = Pool("OpenMP (libxlsmp)", ("OMP_NUM_THREADS",), computes=True)
FUJITSU_OMP = Pool("OpenMP (libfjomp)", ("OMP_NUM_THREADS",), computes=True)
OPENBLAS = Pool(
    "OpenBLAS",
    ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS"),
    computes=True,
    spins=True,
)
MKL = Pool(
    "MKL", ("MKL_NUM_THREADS", "OMP_NUM_THREADS"), computes=True, default_size="a thread a core"
)
BLIS = Pool("BLIS", ("BLIS_NUM_THREADS", "OMP_NUM_THREADS"), computes=True)
KOKKOS = Pool("Kokkos Threads", ("KOKKOS_NUM_THREADS",), computes=True)
NUMBA = Pool("Numba", ("NUMBA_NUM_THREADS",), computes=True)
TBB = Pool("oneTBB", computes=True)
PMIX = Pool("PMIx")
UCX = Pool("UCX")
MPI = Pool("the MPI library", spins=True)
DAEMON = Pool("the launcher's daemon")  # a rank that was started alone starts one
PROGRAM = Pool("the program")
CHILDREN = Pool("its child processes")
UNKNOWN = Pool("an unknown source")

# By the entry function's name first, since any of them can be linked into the program.
_BY_SYMBOL = (
    (KOKKOS, r"6Kokkos"),
    (OPENBLAS, r"^blas_thread_server"),
    (GOMP, r"^gomp_thread_start"),
    (LLVM_OMP, r"__kmp_launch_worker"),
    (BLIS, r"^bli_"),
)
_BY_FILE = (
    (GOMP, r"libgomp"),
    (LLVM_OMP, r"libomp(?![a-z])"),  # neither libomptarget nor Open MPI's libompitrace
    (INTEL_OMP, r"libiomp(?!stubs)"),
    (NVIDIA_OMP, r"libnvomp"),
    (CRAY_OMP, r"libcraymp"),
    (IBM_OMP, r"libxlsmp"),
    (FUJITSU_OMP, r"libfjomp"),
    (OPENBLAS, r"lib.*openblas"),
    (MKL, r"libmkl"),
    (BLIS, r"libblis"),
    (KOKKOS, r"lib.*kokkos"),
    (NUMBA, r"workqueue\."),
    (TBB, r"libtbb"),
    (PMIX, r"libpmix|.*mca_pmix"),
    (UCX, r"libuc[spt]\b"),
)
SERVICES = (PMIX, UCX, DAEMON)  # their threads are busy only while MPI starts
OPENMP = (GOMP, LLVM_OMP, INTEL_OMP, NVIDIA_OMP, CRAY_OMP, IBM_OMP, FUJITSU_OMP)
# What the guard's tripwire looks for in the names of loaded files.
GUARDED = {"libgomp": GOMP, "libomp": LLVM_OMP, "libiomp": INTEL_OMP}
GUARDED |= {"openblas": OPENBLAS, "kokkoscore": KOKKOS}
OPENMP_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
PROGRESS_THREAD_SWITCHES = (
    "MPIR_CVAR_ASYNC_PROGRESS",
    "MPICH_ASYNC_PROGRESS",
    "I_MPI_ASYNC_PROGRESS",
)


@lru_cache(maxsize=1024)
def pool_of(library: str, symbol: str, client: str = "") -> Pool:
    if not library:
        return UNKNOWN
    name = os.path.basename(library)
    found = [pool for pool, pattern in _BY_SYMBOL if re.search(pattern, symbol)]
    found += [pool for pool, pattern in _BY_FILE if re.match(pattern, name)]
    if found and found[0] in OPENMP and client:
        return MKL
    if found:
        return found[0]
    return MPI if is_part_of_mpi(library) else PROGRAM


def client_among(library: str, loaded: Callable[[], Iterable[str]]) -> str:
    """MKL has no threads of its own, but sizes those of the OpenMP runtime."""
    names = map(os.path.basename, loaded()) if pool_of(library, "") in OPENMP else ()
    return next((name for name in names if re.match(r"libmkl_(intel|gnu)_thread", name)), "")


def likely_origin(loaded: Iterable[str]) -> str:
    """For threads whose start was not seen: the one loaded library that has a pool, if one only."""
    paths = {path for path in loaded if pool_of(path, "").computes}
    return paths.pop() if len(paths) == 1 else ""


def is_only_overhead(path: str) -> bool:
    """Whether time in this file is never the program's own work."""
    return pool_of(path, "") in OPENMP


def sizing_variables(pool: Pool) -> tuple[str, ...]:
    """Strongest first. Kokkos resizes OpenMP's pool."""
    return KOKKOS.sized_by + pool.sized_by if pool in OPENMP else pool.sized_by


def size_setting(pool: Pool, settings: Mapping[str, str]) -> str | None:
    return next((f"{name}={settings[name]}" for name in pool.sized_by if settings.get(name)), None)


def openmp_binding(settings: Mapping[str, str]) -> dict[str, str]:
    """The variables that make OpenMP pin its threads, the main one included."""
    found = {name: settings[name] for name in OPENMP_BINDING if settings.get(name)}
    if found.get("OMP_PROC_BIND", "").lower() == "false":
        found = {name: value for name, value in found.items() if name == "KMP_AFFINITY"}
    return {k: v for k, v in found.items() if not re.search("none|disabled|^verbose$", v.lower())}


def openmp_binding_follows_mask(settings: Mapping[str, str]) -> bool:
    """Whether it spreads over whatever CPUs the rank is given, rather than naming its own."""
    values = openmp_binding(settings).values()
    return not any(re.search(r"\d|master|primary", value.lower()) for value in values)
