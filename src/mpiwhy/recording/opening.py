"""Opens directories and files through no link that another user planted."""

import errno
import os
import stat

from mpiwhy.recording.location import HOME

MOST_LINKS = 40
_NO_FOLLOWING = os.O_PATH | os.O_NOFOLLOW


def is_stranger(uid: int) -> bool:
    """Neither this user nor root. A user namespace shows root as the owner of /proc."""
    if uid in (os.geteuid(), 0):
        return False
    return not os.path.exists("/proc/self") or uid != os.stat("/proc").st_uid


def _link_target(name: str, directory: int, is_exposed: bool) -> str:
    link = os.open(name, _NO_FOLLOWING, dir_fd=directory)
    try:
        status = os.fstat(link)
        if not stat.S_ISLNK(status.st_mode):
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        if (is_exposed or name == HOME) and is_stranger(status.st_uid):
            raise OSError(errno.EACCES, f"{name} is another user's link")
        return os.readlink("", dir_fd=link)
    finally:
        os.close(link)


def _enter(name: str, directory: int, mode: int | None) -> int:
    try:
        return os.open(name, _NO_FOLLOWING | os.O_DIRECTORY, dir_fd=directory)
    except FileNotFoundError:
        if mode is None:
            raise
    try:
        os.mkdir(name, mode, dir_fd=directory)
    except FileExistsError:
        pass  # another node was first
    return _enter(name, directory, None)


def _names_in(path: str) -> list[str]:
    return ["/"] * os.path.isabs(path) + [name for name in path.split("/") if name]


def _others_can_change(directory: int, is_exposed: bool) -> bool:
    status = os.fstat(directory)
    is_open = status.st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH
    return is_open or (is_exposed and is_stranger(status.st_uid))


def open_directory(path: str, mode: int | None = None, only_ours: bool = False) -> int:
    """A descriptor for `dir_fd`, reached through no link that another user planted. With a `mode`,
    it is made if missing. `only_ours` also refuses a path that another user could change later.

    Sites and projects have links and folders of other owners, so those are suspect only below a
    folder that anyone may write to."""
    names, links, is_exposed = _names_in(path), 0, False
    directory = os.open("/" if os.path.isabs(path) else ".", os.O_PATH)
    try:
        while names:
            name = names.pop(0)
            is_exposed |= bool(os.fstat(directory).st_mode & stat.S_IWOTH)
            # A group may share the folders above a recording.
            new_mode = 0o777 if names and mode is not None and not only_ours else mode
            try:
                inner = _enter(name, directory, new_mode)
            except NotADirectoryError:
                if (links := links + 1) > MOST_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP)) from None
                names[:0] = _names_in(_link_target(name, directory, is_exposed))
                continue
            os.close(directory)
            directory = inner
            if only_ours and _others_can_change(directory, is_exposed):
                raise OSError(errno.EACCES, f"another user can change {name}")
        return os.dup(directory)
    finally:
        os.close(directory)


def refuse_planted_links(path: str) -> None:
    """For a path that is written by name, and need not exist."""
    try:
        os.close(open_directory(path))
    except (FileNotFoundError, NotADirectoryError):
        pass  # importing contextlib for this would delay the start of every job


def open_in(directory: str, name: str, flags: int, mode: int | None = None) -> int:
    """A file that only its owner can read. `mode` is as for `open_directory`."""
    place = open_directory(directory, mode)
    try:
        return os.open(name, flags | os.O_NOFOLLOW, 0o600, dir_fd=place)
    finally:
        os.close(place)


def remove_from(directory: str, name: str) -> None:
    try:
        place = open_directory(directory)
        try:
            os.unlink(name, dir_fd=place)
        finally:
            os.close(place)
    except OSError:
        pass  # it has gone already
