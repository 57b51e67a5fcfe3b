"""The variables that bring the probe into the ranks."""

import os
import zlib

from mpiwhy.errors import UserError
from mpiwhy.probe import LIBRARY, RUN_VARIABLE


def _loadable_path() -> str:
    if not os.path.exists(LIBRARY):
        raise UserError(f"The probe {LIBRARY} is missing.", "Install mpiwhy again.", 125)
    if not set(LIBRARY) & set(" :$"):
        return LIBRARY
    # LD_PRELOAD has no quoting.
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    link = f"{cache}/mpiwhy/{zlib.crc32(os.fsencode(LIBRARY)):08x}/libmpiwhy.so"
    try:
        if not set(link) & set(" :$"):
            os.makedirs(os.path.dirname(link), exist_ok=True)
            os.symlink(LIBRARY, link)
    except OSError:
        pass  # it is there from an earlier run, or the check below fails
    if not os.path.exists(link):
        raise UserError(
            f"LD_PRELOAD cannot name {LIBRARY}, which has a space, a colon or a dollar sign in it.",
            "Install mpiwhy elsewhere, or set XDG_CACHE_HOME to a writable directory without them.",
            125,
        )
    return link


def with_probe(env: dict[str, str], run_id: str) -> dict[str, str]:
    # Ours goes last: profilers and sanitizers that the user preloads need to come first.
    others = env.get("LD_PRELOAD", "").replace(":", " ").split()
    others = [path for path in others if os.path.basename(path) != os.path.basename(LIBRARY)]
    return {**env, "LD_PRELOAD": ":".join([*others, _loadable_path()]), RUN_VARIABLE: run_id}
