"""Gets the probe to the ranks of every node, and nothing else with it.

This runs before the job starts, so the common case imports nothing more.
"""

import os

_DAEMONS = {"OMPI_MCA_orte_launch_agent": "orted", "PRTE_MCA_prte_launch_agent": "prted"}
_ALLOCATIONS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")
SLURM_EXPORTS = ("SRUN_EXPORT_ENV", "SLURM_EXPORT_ENV")  # as `sbatch --export=NONE` leaves them
_CUTS_THE_ENVIRONMENT = ("LD_PRELOAD", "envnone", "envlist", "--export")


def parameter_files(launcher: str, home: str) -> list[str]:
    """Open MPI's, strongest first."""
    prefix = os.path.dirname(os.path.dirname(launcher))
    site = "/etc/openmpi" if prefix == "/usr" else f"{prefix}/etc"
    return [
        f"{home}/.openmpi/mca-params.conf",
        f"{home}/.prte/mca-params.conf",
        f"{site}/openmpi-mca-params.conf",
        f"{site}/prte-mca-params.conf",
    ]


def _a_file_names_the_daemon(argv: list[str], env: dict[str, str]) -> bool:
    launchers = [f"{folder}/mpirun" for folder in env.get("PATH", "").split(":")]
    launchers = [os.path.realpath(p) for p in [*argv[:1], *launchers] if os.path.exists(p)]
    named = [name for flag, name in zip(argv, argv[1:]) if flag.lstrip("-") == "tune"]  # noqa: B905, RUF007
    for path in {
        *named,
        *(p for each in launchers for p in parameter_files(each, env.get("HOME", ""))),
    }:
        if os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, "rb") as file:
                if any(b"launch_agent" in line.partition(b"#")[0] for line in file):
                    return True
    return False


def _daemon_prefixes(
    argv: list[str], env: dict[str, str], needed: dict[str, str]
) -> dict[str, str]:
    """Over ssh Open MPI forwards no LD_PRELOAD, but ranks inherit their daemon's. Unlike `-x`, a
    prefix to the daemon collides with nothing, and reaches MPMD lines, app files and scripts."""
    choice = {*argv, env.get("OMPI_MCA_plm"), env.get("PRTE_MCA_plm")}
    in_allocation = any(name in env for name in _ALLOCATIONS) or "salloc" in argv[:2]
    # A batch system forwards everything, and the prefix would replace the user's own preload.
    if (in_allocation and not choice & {"rsh", "ssh"}) or _a_file_names_the_daemon(argv, env):
        return {}
    prefix = " ".join(["/usr/bin/env", *(f"{name}={value}" for name, value in needed.items())])
    daemons = {name: env.get(name, daemon) for name, daemon in _DAEMONS.items()}
    # A launch agent of several words can be shell text, which no prefix would survive.
    return {
        name: f"{prefix} {daemon}" for name, daemon in daemons.items() if len(daemon.split()) == 1
    }


def is_ours(value: str) -> bool:
    return "libmpiwhy" in value


def forward(
    argv: list[str], env: dict[str, str], needed: dict[str, str]
) -> tuple[list[str], dict[str, str]]:
    """The command and environment with which the ranks get `needed`: LD_PRELOAD and the run."""
    # Ours goes last: profilers and sanitizers that the user preloads need to come first.
    preloads = [p for p in env.get("LD_PRELOAD", "").replace(":", " ").split() if not is_ours(p)]
    env = {name: value for name, value in env.items() if not (name in _DAEMONS and is_ours(value))}
    env |= _daemon_prefixes(argv, env, needed) | needed
    env["LD_PRELOAD"] = ":".join([*preloads, needed["LD_PRELOAD"]])
    cut = any(name in env for name in ("HYDRA_ENV", "I_MPI_HYDRA_ENV", *SLURM_EXPORTS))
    if cut or any(mark in word for word in argv for mark in _CUTS_THE_ENVIRONMENT):
        from mpiwhy.runtimes.forwarding_flags import with_forwarding_flags

        return with_forwarding_flags(argv, env, needed)
    return argv, env
