"""Restates a launch for the launcher that belongs to the program's MPI library."""

import os
from collections.abc import Iterable

from mpiwhy.launchers.base import Launcher
from mpiwhy.launchers.cmdline import Context, Option
from mpiwhy.launchers.launch import Launch
from mpiwhy.launchers.rewrite import launcher_of
from mpiwhy.launchers.srun.launcher import Srun
from mpiwhy.libraries.mpi import Software

_HOSTS = ("H", "host", "hosts")


def _slurm_plugin(launch: Launch) -> str:
    if launch.library and launch.library.name == "openmpi":
        return "pmix"
    # An MPICH that ignored pmi2 was built for PMIx.
    asked = launcher_of(launch).line.find("mpi")
    return "pmix" if asked and asked[0].values == ["pmi2"] else "pmi2"


def _option(*words: str) -> Option:
    return Option(list(words), words[0].lstrip("-"), list(words[1:]))


def _translated(context: Context, old: Launcher, for_openmpi: bool) -> list[Option]:
    """Counts, hosts and variables carry over; no other option means the same to both."""
    options = []
    for option in context.options:
        joined = "=".join(option.values)
        if option.name in old.rank_count_options:
            options.append(_option("-n", joined))
        elif option.name in _HOSTS:
            options.append(_option("-H" if for_openmpi else "-hosts", joined))
        elif option.name in ("x", "genv", "env") and "=" in joined:
            options.append(
                _option("-x", joined) if for_openmpi else _option("-env", *joined.split("=", 1))
            )
        elif option.name in ("wdir", "wd"):
            options.append(_option("-wdir", joined))
    return options


def with_own_launcher(
    launch: Launch, candidates: Iterable[tuple[Software, str]], ranks: int, fits: bool
) -> Launcher | None:
    """None if no launcher of this library was found. `fits`: there is a core for each rank."""
    launcher, library = launcher_of(launch), launch.library
    if isinstance(launcher, Srun):
        launcher.set_option("mpi", "SLURM_MPI_TYPE", _slurm_plugin(launch))
        return launcher
    commands = [
        command
        for software, command in candidates
        if library and (software.name, software.release) == (library.name, library.release)
    ]
    if not library or not commands or not launch.words or launch.launcher == library:
        return None
    line = launcher.line
    # `mpiexec.openmpi` stays right when the system's default MPI changes.
    line.launcher = min(commands, key=lambda command: (os.path.isabs(command), -len(command)))
    for_openmpi = library.name == "openmpi"
    for context in line.contexts:
        context.options = _translated(context, launcher, for_openmpi)
    if not line.find("n"):
        line.add("-n", str(ranks))
    if for_openmpi and (not fits or line.find("H")):
        line.contexts[0].options.insert(0, _option("--oversubscribe"))
    return launcher
