"""A path to the probe that LD_PRELOAD, which has no quoting, and a remote shell can both carry."""

import os
import zlib

from mpiwhy.errors import UserError
from mpiwhy.probe import LIBRARY


def _is_plain(path: str) -> bool:
    return all(c.isalnum() or c in "/._-+@" for c in path)


def loadable_path() -> str:
    if not os.path.exists(LIBRARY):
        raise UserError(f"The probe {LIBRARY} is missing.", "Install mpiwhy again.", 125)
    if _is_plain(LIBRARY):
        return LIBRARY
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    link = f"{cache}/mpiwhy/{zlib.crc32(os.fsencode(LIBRARY)):08x}/libmpiwhy.so"
    try:
        if _is_plain(link):
            os.makedirs(os.path.dirname(link), exist_ok=True)
            os.symlink(LIBRARY, link)
    except OSError:
        pass  # it is there from an earlier run, or the check below fails
    if not os.path.exists(link):
        raise UserError(
            f"LD_PRELOAD cannot name {LIBRARY}, which has a space or punctuation in it.",
            "Install mpiwhy elsewhere, or set XDG_CACHE_HOME to a writable directory with none.",
            125,
        )
    return link
