"""Records the files that steer a launch: host files and Open MPI's parameter files."""

import os
import stat
from collections.abc import Container

from mpiwhy.observe import procfs
from mpiwhy.recording.records import Ancestor, TextFile
from mpiwhy.runtimes import files

MAX_BYTES = 1 << 20


def read_text(path: str) -> str | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    # Reading a pipe would rob the launcher.
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
        return None
    return files.without_comments(procfs.read_text(path))


def files_of(
    launcher: Ancestor, home: str, fallback_cwd: str, known: Container[str] = ()
) -> list[TextFile]:
    cwd = procfs.working_directory(launcher.id[0]) or fallback_cwd
    return [
        TextFile(role, name, text)
        for role, name in files.named_by(launcher.executable, launcher.argv, home)
        if name not in known and (text := read_text(os.path.join(cwd, name)))
    ]
