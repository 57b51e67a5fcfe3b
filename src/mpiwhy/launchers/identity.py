"""The variables by which a rank is known. The probe's tables are generated from these."""

from collections.abc import Mapping
from typing import NamedTuple

from mpiwhy.cpulist import whole_number


class Scheme(NamedTuple):
    launcher: str
    rank: str
    sizes: tuple[str, ...]
    job: tuple[str, ...] = ()
    needs: str | None = None  # without this variable, `rank` means something else


# Outer launchers leave their variables behind, so those that start others come last.
SCHEMES = (
    Scheme("openmpi", "OMPI_COMM_WORLD_RANK", ("OMPI_COMM_WORLD_SIZE",), ("PMIX_NAMESPACE",)),
    # Of mpirun_rsh. MVAPICH2's Hydra sets this rank too, beside its own.
    Scheme("mvapich", "MV2_COMM_WORLD_RANK", ("MV2_COMM_WORLD_SIZE",), ("MPIRUN_ID",), "MPIRUN_ID"),
    Scheme("intel", "PMI_RANK", ("PMI_SIZE",), ("I_MPI_HYDRA_UUID",), "I_MPI_HYDRA_UUID"),
    Scheme("intel", "PMI_RANK", ("PMI_SIZE",), (), "HYDRA_LAUNCH_TYPE"),  # under -genvnone
    Scheme("mpich", "PMI_RANK", ("PMI_SIZE",), (), "MPI_LOCALRANKID"),
    Scheme("mpich", "PMI_ID", (), (), "PMI_PORT"),
    # For Cray MPICH, Flux and srun set the variables of PALS as well.
    Scheme("flux", "FLUX_TASK_RANK", ("FLUX_JOB_SIZE",), ("FLUX_JOB_ID",)),
    Scheme("pals", "PALS_RANKID", ("PMI_SIZE",), ("PALS_APID",)),
    # A batch script has a SLURM_PROCID too, but belongs to no step.
    Scheme(
        "srun",
        "SLURM_PROCID",
        ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"),
        ("SLURM_JOB_ID", "SLURM_STEP_ID"),
        "SLURM_STEP_ID",
    ),
    Scheme("pmix", "PMIX_RANK", (), ("PMIX_NAMESPACE",)),
    Scheme("pmi", "PMI_RANK", ("PMI_SIZE",)),
)

IDENTITY_VARIABLES = tuple(
    dict.fromkeys(name for scheme in SCHEMES for name in (scheme.rank, *scheme.job))
)
LOCAL_SIZE_VARIABLES = (
    *("OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"),
    *("PMI_LOCAL_SIZE", "PALS_LOCAL_SIZE"),
)


class Identity(NamedTuple):
    launcher: str
    job: str
    rank: int
    size: int | None


def _is_posed_by_srun(scheme: Scheme, env: Mapping[str, str]) -> bool:
    """PALS itself names a launch by a UUID, and Slurm's cray_shasta plug-in by JOB.STEP."""
    job, _, step = env.get("PALS_APID", "").partition(".")
    return scheme.launcher == "pals" and job.isdigit() and step == env.get("SLURM_STEP_ID")


def identify(env: Mapping[str, str], inherited: Mapping[str, str]) -> Identity | None:
    """The rank that `env` describes, unless it is only what mpiwhy's own caller passed down."""
    for scheme in SCHEMES:
        rank = whole_number(env.get(scheme.rank))
        if rank is None or (scheme.needs and scheme.needs not in env):
            continue
        if _is_posed_by_srun(scheme, env):
            continue
        if all(env.get(name) == inherited.get(name) for name in (scheme.rank, *scheme.job)):
            continue
        size = next(filter(None, (whole_number(env.get(name)) for name in scheme.sizes)), None)
        job = ".".join(env.get(name, "") for name in scheme.job)
        return Identity(scheme.launcher, job, rank, size)
    return None


def slurm_step(env: Mapping[str, str]) -> str:
    return f"{env.get('SLURM_JOB_ID')}.{env.get('SLURM_STEP_ID')}"
