"""Gets the probe to the ranks of every node, and nothing else with it.

This runs before the job starts, so the common case imports nothing more.
"""

from mpiwhy.launchers.openmpi.launch_agent import prefixed_agents

SLURM_EXPORTS = ("SRUN_EXPORT_ENV", "SLURM_EXPORT_ENV")  # as `sbatch --export=NONE` leaves them
_BEATS_VARIABLES = ("LD_PRELOAD", "envnone", "envlist", "--export", "launch_agent", "launch-agent")


def is_ours(value: str) -> bool:
    return "libmpiwhy" in value


def forward(
    argv: list[str], env: dict[str, str], needed: dict[str, str]
) -> tuple[list[str], dict[str, str]]:
    """The command and environment with which the ranks get `needed`: LD_PRELOAD and the run."""
    # Ours goes last: profilers and sanitizers that the user preloads need to come first.
    preloads = [p for p in env.get("LD_PRELOAD", "").replace(":", " ").split() if not is_ours(p)]
    env = env | prefixed_agents(argv, env, needed) | needed
    env["LD_PRELOAD"] = ":".join([*preloads, needed["LD_PRELOAD"]])
    cut = any(name in env for name in ("HYDRA_ENV", "I_MPI_HYDRA_ENV", *SLURM_EXPORTS))
    if cut or any(mark in word for word in argv for mark in _BEATS_VARIABLES):
        from mpiwhy.launchers.forwarding_flags import with_forwarding_flags

        return with_forwarding_flags(argv, env, needed)
    return argv, env
