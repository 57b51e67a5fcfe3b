"""Puts a prefix before the command with which Open MPI starts its daemon on another node.

Over ssh Open MPI forwards no LD_PRELOAD, but ranks inherit their daemon's. Unlike `-x`, a prefix
to the daemon collides with nothing, and reaches MPMD lines, app files and scripts. This runs
before the job starts, so the common case imports nothing more.
"""

from __future__ import annotations

import os
import pwd

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from mpiwhy.schedulers.base import Env

DAEMONS = {"OMPI_MCA_orte_launch_agent": "orted", "PRTE_MCA_prte_launch_agent": "prted"}
_START = "/usr/bin/env -u MPIWHY_NOTHING\t"
_FILE_LISTS = ("param_files", "param_file_prefix", "envar_file_prefix")
_MOST_BYTES = 1 << 20


def _login_shell(env: Env) -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_shell
    except KeyError:
        return env.get("SHELL", "")


def prefix(needed: Env, shell: str) -> str:
    """Text that is right however Open MPI starts the daemon, since we cannot know how it will.

    - Slurm, PBS and LSF forward the environment, and get the text split at its spaces. Tabs keep
      the shell's part in one word, so all that runs is an `env` that unsets nothing.
    - Over ssh a login shell reads it, and sources a file if that node has it. Like Open MPI, we
      take that shell to be of the local one's kind. Any other stops at the first command that it
      does not know, and starts the daemon all the same.
    - Beyond 64 nodes, daemons start daemons. They get the text inside double quotes, and PRRTE
      cuts it at the first `=`. So it has no `=`, `$` or quote.
    """
    probe, run = needed["LD_PRELOAD"], needed["MPIWHY_RUN"]
    script = os.path.join(os.path.dirname(probe), "preload_daemon")
    if shell.endswith("csh"):
        script += ".csh"
        steps = f"setenv MPIWHY_RUN {run} && setenv MPIWHY_PROBE {probe} && source {script}"
    else:
        script += ".sh"
        steps = f"export MPIWHY_RUN && set -- {probe} {run} && . {script}"
    return _START + f"true; test -r {script} && test -r {probe} && {steps};".replace(" ", "\t")


def without_prefix(agent: str) -> str:
    """That of an outer mpiwhy."""
    return agent.removeprefix(_START).partition(" ")[2] if agent.startswith(_START) else agent


def parameter_files(executable: str, home: str) -> list[str]:
    """Open MPI's, strongest first. The first beats even variables and flags."""
    root = os.path.dirname(os.path.dirname(executable))
    site = "/etc/openmpi" if root == "/usr" else f"{root}/etc"
    return [
        f"{site}/openmpi-mca-params-override.conf",
        f"{home}/.openmpi/mca-params.conf",
        f"{home}/.prte/mca-params.conf",
        f"{site}/openmpi-mca-params.conf",
        f"{site}/prte-mca-params.conf",
    ]


def _head(path: str, size: int) -> bytes:
    if not os.path.isfile(path):  # reading a pipe would rob the launcher
        return b""
    try:
        with open(path, "rb") as file:
            return file.read(size)
    except OSError:
        return b""


def _agents_in(path: str) -> dict[str, str]:
    content = _head(path, _MOST_BYTES)
    if b"launch_agent" not in content:
        return {}
    from mpiwhy.launchers.openmpi.parameter_file import as_variable, entries

    values = {as_variable(path, name): value for _, name, value in entries(os.fsdecode(content))}
    return {name: values[name] for name in DAEMONS if name in values}


def _launchers(argv: list[str], search_path: list[str]) -> set[str]:
    """The command itself if it is one; otherwise any that a script might find."""
    name = argv[0] if os.path.basename(argv[0]).startswith(("mpirun", "mpiexec")) else None
    paths = [os.path.join(folder, name or "mpirun") for folder in search_path]
    paths = [name] if name and "/" in name else list(filter(os.path.exists, paths))
    return {os.path.realpath(path) for path in (paths[:1] if name else paths)} or {""}


def _named_files(argv: list[str], env: Env) -> list[str]:
    lists = [env.get(f"OMPI_MCA_mca_base_{name}", "") for name in _FILE_LISTS]
    lists += [argv[at] for at in range(1, len(argv)) if argv[at - 1].lstrip("-") in ("tune", "am")]
    return [name for text in lists for name in text.replace(":", ",").split(",") if name]


def _own_agents(launcher: str, argv: list[str], env: Env) -> dict[str, str]:
    """What this launcher would run without us. Empty text where no variable can change that."""
    override, *defaults = parameter_files(launcher, env.get("HOME", ""))
    agents = dict(DAEMONS)
    for path in reversed(_named_files(argv, env) + defaults):
        agents |= _agents_in(path)
    agents |= {name: without_prefix(env[name]) for name in DAEMONS if name in env}
    return agents | dict.fromkeys(_agents_in(override), "")


def _goes_through_a_script(argv: list[str], env: Env) -> bool:
    """A site's script around srun may split its arguments anew, which no prefix survives."""
    in_allocation = "SLURM_JOBID" in env or "salloc" in map(os.path.basename, argv[:2])
    choices = {*argv, env.get("OMPI_MCA_plm"), env.get("PRTE_MCA_plm")}
    if not in_allocation or choices & {"rsh", "ssh", "^slurm"}:
        return False
    starts = (_head(os.path.join(folder, "srun"), 2) for folder in env.get("PATH", "").split(":"))
    return next(filter(None, starts), b"") == b"#!"


def prefix_for(argv: list[str], env: Env, needed: Env) -> str:
    """Empty for a command that must have none."""
    return "" if _goes_through_a_script(argv, env) else prefix(needed, _login_shell(env))


def prefixed_agents(argv: list[str], env: Env, needed: Env) -> dict[str, str]:
    """The variables to set. Where it is not sure what they would replace, they are left out."""
    if not (ours := prefix_for(argv, env, needed)):
        return {}
    launchers = _launchers(argv, env.get("PATH", "").split(":"))
    first, *others = (_own_agents(launcher, argv, env) for launcher in launchers)
    return {
        name: f"{ours} {agent}"
        for name, agent in first.items()
        if agent and "\0" not in agent and all(other[name] == agent for other in others)
    }
