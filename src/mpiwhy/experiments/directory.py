"""The directory that holds the runs of one experiment."""

import os
import stat
from contextlib import chdir
from pathlib import Path

from mpiwhy.errors import UserError
from mpiwhy.recording.location import new_directory, new_run_id
from mpiwhy.recording.opening import open_directory


def _refuse_if_others_can_swap(directory: Path) -> None:
    """Whoever can change the working directory, or one above it, decides what runs anyway."""
    if os.stat(".").st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH:
        return
    whole = os.path.abspath(directory)
    with chdir(os.path.commonpath([whole, os.getcwd()])):
        os.close(open_directory(os.path.relpath(whole), only_ours=True))


def make_directory(verb: str, named: str | None, holds_commands: bool = False) -> Path:
    """The default's name keeps it from being the latest run. `holds_commands`: what lies there
    will be run, as a worktree's code is, and the fixes that a recording leads to."""
    stamped = Path(new_directory(new_run_id()))
    directory = Path(named) if named else stamped.with_name(f"{verb}-{stamped.name}")
    if any(directory.glob("*.log")):
        raise UserError(
            f"{directory} holds logs that could be replaced.", "Name a new or an empty one."
        )
    try:
        os.close(open_directory(str(directory), 0o700))
        if holds_commands:
            _refuse_if_others_can_swap(directory)
    except OSError as error:
        step = "Name a directory of your own with --out DIR."
        raise UserError(f"Could not make {directory}: {error.strerror}.", step) from error
    return directory
