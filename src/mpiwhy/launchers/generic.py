"""Launchers of which only the variables or the name are known. They get advice, and no flags."""

from collections.abc import Mapping

from mpiwhy.launchers.base import Launcher, Scheme


class Pals(Launcher):
    """The mpiexec of HPE Cray systems."""

    key = "pals"
    schemes = (Scheme("PALS_RANKID", ("PMI_SIZE",), ("PALS_APID",)),)
    local_size_variables = ("PMI_LOCAL_SIZE", "PALS_LOCAL_SIZE")

    @staticmethod
    def is_imitated(env: Mapping[str, str]) -> bool:
        """PALS itself names a launch by a UUID, and Slurm's cray_shasta plug-in by JOB.STEP."""
        job, _, step = env.get("PALS_APID", "").partition(".")
        return job.isdigit() and step == env.get("SLURM_STEP_ID")


class Pmix(Launcher):
    key = "pmix"
    schemes = (Scheme("PMIX_RANK", (), ("PMIX_NAMESPACE",)),)


class Pmi(Launcher):
    key = "pmi"
    schemes = (Scheme("PMI_RANK", ("PMI_SIZE",)),)
    spawn_variable = "PMI_SPAWNED"
    settings = (spawn_variable,)


class Unknown(Launcher):
    """Many launchers share these commands, so the name alone tells nothing."""

    key = "unknown"
    commands = ("mpirun", "mpiexec", "mpirun.gforker", "mpiexec.gforker")
    tells_version = True
