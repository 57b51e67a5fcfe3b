"""The pools among a program's libraries, and how many threads each would start."""

import mmap
import os
import re
from collections.abc import Collection, Iterable, Mapping

from mpiwhy.libraries import thread_pools
from mpiwhy.libraries.thread_pools import Pool

# These builds start no threads of their own.
_SERIAL = re.compile(r"blis-(serial|openmp)/|libbliso|libmkl_(?!rt|\w+_thread)")
# Debian's names, and Red Hat's, whose plain libopenblas is serial.
_SERIAL_OPENBLAS = re.compile(
    r"openblas(64)?-(serial|openmp)/|libopenblaso|^(/usr)?/lib64/libopenblas(?!p)"
)


def _starts_no_threads(path: str) -> bool:
    """OpenBLAS is built serial, with OpenMP or with threads of its own, and often under one name.
    With OpenMP it heeds only OMP_NUM_THREADS, and that runtime's pool stands for it."""
    if thread_pools.pool_of(path, "") != thread_pools.OPENBLAS:
        return bool(_SERIAL.search(path))
    if _SERIAL_OPENBLAS.search(path) and not os.path.isfile(path):
        return True
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            return content.find(b"pthread_create\0") < 0
    except (OSError, ValueError):
        return False


def linked_pools(libraries: Collection[str]) -> list[Pool]:
    paths = [path for path in libraries if not _starts_no_threads(path)]
    found = dict.fromkeys(
        pool for path in paths if (pool := thread_pools.pool_of(path, "")).computes
    )
    if any(os.path.basename(path).startswith("libmkl_sequential") for path in libraries):
        found.pop(thread_pools.MKL, None)
    return list(found)


def _number(text: str) -> int | None:
    """OpenMP's list gives the outermost level first."""
    match = re.fullmatch(r"\s*\+?([0-9]{1,6})\s*(,.*)?", text)
    return (int(match[1]) or None) if match else None


def flag_settings(words: Iterable[str]) -> dict[str, str]:
    """The variables that a program's own flags override."""
    flags = (re.fullmatch(r"--kokkos-(?:num-)?threads=(\d+)", word) for word in words)
    return next(({"KOKKOS_NUM_THREADS": flag[1]} for flag in flags if flag), {})


def asked_size(pool: Pool, settings: Mapping[str, str]) -> int | None:
    names = thread_pools.sizing_variables(pool)
    return next(filter(None, (_number(settings.get(name, "")) for name in names)), None)


def size_of(pool: Pool, settings: Mapping[str, str], cpus: int, cores: int) -> int:
    """For a rank whose mask holds these CPUs and cores."""
    asked = asked_size(pool, settings)
    if pool in thread_pools.OPENMP:
        return min(asked or cpus, _number(settings.get("OMP_THREAD_LIMIT", "")) or asked or cpus)
    if pool in (thread_pools.BLIS, thread_pools.KOKKOS):
        return asked or 1
    most = {thread_pools.OPENBLAS: cpus, thread_pools.MKL: cores}.get(pool)
    return min(asked or most, most) if most else asked or cpus
