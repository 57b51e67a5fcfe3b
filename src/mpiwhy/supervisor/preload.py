"""A path to the probe that LD_PRELOAD, which has no quoting, and a remote shell can both carry."""

import os
import zlib

from mpiwhy.errors import UserError
from mpiwhy.probe import LIBRARY
from mpiwhy.recording.store import is_another_user, open_directory

_WITH_THE_PROBE = ("libmpiwhy.so", "preload_daemon.sh", "preload_daemon.csh")


def _is_plain(path: str) -> bool:
    return all(c.isalnum() or c in "/._-+@" for c in path)


def _link_to(target: str, link: str) -> bool:
    """Whether it is there, in a place where no other user can put a library of their own."""
    folder, name = os.path.split(link)
    try:
        place = open_directory(folder, 0o755, only_ours=True)
        try:
            if not os.path.lexists(link):
                os.symlink(target, name, dir_fd=place)
        except FileExistsError:
            pass  # another run was first
        finally:
            os.close(place)
        return not is_another_user(os.lstat(link).st_uid) and os.readlink(link) == target
    except OSError:
        return False


def loadable_path() -> str:
    if not os.path.exists(LIBRARY):
        raise UserError(f"The probe {LIBRARY} is missing.", "Install mpiwhy again.", 125)
    if _is_plain(LIBRARY):
        return LIBRARY
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = f"{cache}/mpiwhy/{zlib.crc32(os.fsencode(LIBRARY)):08x}"
    source, link = os.path.dirname(LIBRARY), f"{folder}/libmpiwhy.so"
    linked = (_link_to(f"{source}/{name}", f"{folder}/{name}") for name in _WITH_THE_PROBE)
    if not (_is_plain(link) and all(linked)):
        raise UserError(
            f"LD_PRELOAD cannot name {LIBRARY}, which has a space or punctuation in it.",
            "Install mpiwhy elsewhere, or set XDG_CACHE_HOME to your own directory with none.",
            125,
        )
    return link
