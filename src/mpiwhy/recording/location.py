"""Where recordings are kept, and how the latest is found."""

import os
import time

from mpiwhy.errors import UserError

HOME = ".mpiwhy"


def new_run_id() -> str:
    """Sorts by time."""
    return f"{time.time_ns() // 1_000_000:011x}{os.urandom(6).hex()}"


def new_directory(run_id: str) -> str:
    now = time.time()
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(now))
    return os.path.join(HOME, f"{stamp}.{int(now % 1 * 1000):03}-{run_id[-4:]}")


def owner_of(path: str) -> int | None:
    try:
        return os.lstat(path).st_uid
    except OSError:
        return None


def find_recording(named: str | None) -> str:
    """The latest recording, where `named` is None or the folder that holds them."""
    if named is not None and not os.path.exists(named):
        step = "Name a directory that `mpiwhy run` wrote, or none for the latest."
        raise UserError(f"There is no recording at {named}.", step)
    if named is not None and os.path.basename(os.path.abspath(named)) != HOME:
        return named
    home = named or HOME
    names = os.listdir(home) if os.path.isdir(home) and os.access(home, os.R_OK) else []
    if named is None:  # some mounts show all files with the owner of the working directory
        owners = os.geteuid(), owner_of(".")
        names = [name for name in names if owner_of(os.path.join(home, name)) in owners]
    if not (names := [name for name in names if name[:8].isdigit()]):
        raise UserError(
            f"There is no recording under {HOME}/ in this directory.",
            "Make one with `mpiwhy mpirun ...`, or name one: mpiwhy report DIRECTORY",
        )
    return os.path.join(home, max(names))
