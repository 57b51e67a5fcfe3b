"""Which variables steer MPI and threads. Only these are recorded."""

import re
from collections.abc import Mapping
from functools import lru_cache

from mpiwhy.launchers.forwarding import is_ours
from mpiwhy.launchers.identity import SCHEMES

_PREFIXES = (
    *("OMPI_", "OPAL_", "PRTE_MCA_", "PMIX_MCA_", "MPIR_CVAR_", "MPICH_", "HYDRA_", "I_MPI_"),
    *("MV2_", "MVP_", "UCX_", "FI_", "PSM2_", "PSM3_", "MPI4PY_", "HWLOC_", "SRUN_"),
    *("OMP_", "GOMP_", "KMP_", "OPENBLAS_", "GOTO_", "MKL_", "BLIS_", "KOKKOS_", "NUMBA_"),
    *("NUMEXPR_", "RAYON_", "PMI_SPAWNED", "SLURM_CPU", "SLURM_TRES_PER", "SLURM_MPI_TYPE"),
    *("SLURM_EXPORT_ENV", "SLURM_JOB_CPUS", "SLURM_STEP_NODELIST", "SLURM_STEP_TASKS"),
    *("SLURM_HINT", "SLURM_OVERCOMMIT", "SLURM_THREADS_PER_CORE", "SLURM_KILL_BAD_EXIT"),
)
_NAMES = {name for s in SCHEMES for name in (s.rank, *s.sizes, *s.job, s.needs) if name}
# The launchers' own plumbing: keys, addresses, paths and copies of the arguments.
_INTERNAL = re.compile(
    r"OMPI_(ARGV|COMMAND|FILE_LOCATION|MCA_(PREFIXES|initial_wdir|cpu_type|ess|shmem_RUNTIME))"
    r"|OMPI_MCA_orte_(precondition|.*_uri|.*_dir|tmpdir|ess_|launch$|app_num)"
    r"|I_MPI_(INFO_|PIN_INFO|PIN_MAPPING)|HYDRA_BSTRAP|.*(_KEY|TOKEN|SECRET|PASSW|_UUID_)"
)


@lru_cache(maxsize=2048)  # every rank has much the same names
def _steers(name: str) -> bool:
    return name.startswith(_PREFIXES) and not _INTERNAL.match(name)


def steering(env: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in env.items()
        if name in _NAMES or (_steers(name) and not is_ours(value))
    }
