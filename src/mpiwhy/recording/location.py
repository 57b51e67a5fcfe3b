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


def latest_directory() -> str:
    names = sorted(os.listdir(HOME)) if os.path.isdir(HOME) else []
    names = [name for name in names if name[:8].isdigit()]
    if not names:
        raise UserError(
            f"There is no recording under {HOME}/ in this directory.",
            "Make one with `mpiwhy mpirun ...`, or name one: mpiwhy report DIRECTORY",
        )
    return os.path.join(HOME, names[-1])
