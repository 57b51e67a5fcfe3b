"""Records the files that steer a launch: host files and Open MPI's parameter files."""

import os
import stat
from collections.abc import Container

from mpiwhy.launchers import programs
from mpiwhy.launchers.cmdline import LaunchLine
from mpiwhy.launchers.files import sources
from mpiwhy.launchers.hydra.launcher import Hydra
from mpiwhy.launchers.openmpi import parameter_file
from mpiwhy.launchers.openmpi.launch_agent import parameter_files
from mpiwhy.launchers.openmpi.launcher import OpenMpi
from mpiwhy.linux import procfs
from mpiwhy.recording.records import Ancestor, TextFile

MAX_BYTES = 1 << 20


def read_text(path: str) -> str | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    # Reading a pipe would rob the launcher.
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
        return None
    return procfs.read_text(path)


def _named_by(launcher: Ancestor, home: str) -> list[tuple[str, str]]:
    """Each file's role and name. A `-f` among the program's own arguments names none."""
    if programs.is_srun(launcher.executable) or not launcher.argv:
        return []
    is_hydra = programs.is_hydra(launcher.executable, None)
    line = LaunchLine(programs.as_typed(launcher.argv), (Hydra if is_hydra else OpenMpi).grammar)
    options = (option for context in line.contexts for option in context.options)
    found = [named for option in options for named in sources.named_on_line(option.words)]
    unasked = [] if is_hydra else parameter_files(launcher.executable, home)
    return found + [(sources.PARAMETERS, path) for path in unasked]


def _stored(role: str, text: str) -> str:
    """A parameter file keeps its flaws, since Open MPI runs on with them."""
    if role == sources.PARAMETERS:
        return parameter_file.without_comments(text).rstrip(" \t\n")
    return sources.without_comments(text)


def files_of(
    launcher: Ancestor, home: str, fallback_cwd: str, known: Container[str] = ()
) -> list[TextFile]:
    cwd = procfs.working_directory(launcher.id[0]) or fallback_cwd
    return [
        TextFile(role, name, text)
        for role, name in _named_by(launcher, home)
        if name not in known and (text := _stored(role, read_text(os.path.join(cwd, name)) or ""))
    ]
