"""Chooses the files of one run from directories."""

import os
from collections.abc import Mapping, Sequence

from mpiwhy.errors import UserError
from mpiwhy.recording.framing import SUFFIX
from mpiwhy.recording.reader import Recording, read_files, read_head

MAX_FILES = 20_000


def _node_files(directory: str) -> list[str]:
    with os.scandir(directory) as entries:
        paths = sorted(e.path for e in entries if e.name.endswith(SUFFIX) and e.is_file())
    if len(paths) > MAX_FILES:
        raise UserError(
            f"{directory} has {len(paths):,} files; the limit is {MAX_FILES:,}.",
            "Copy the files of fewer nodes to a new directory and report that.",
        )
    return paths


def files_of_run(directory: str, run_id: str) -> list[str]:
    try:
        os.utime(directory)  # makes NFS look again for the files of other nodes
    except OSError:
        pass
    try:
        return [p for p in _node_files(directory) if os.path.basename(p).startswith(run_id)]
    except OSError:
        return []


def read_run(directory: str, run_id: str, in_memory: Mapping[str, bytes]) -> Recording:
    return read_files(files_of_run(directory, run_id), in_memory)


def _files_named_by(directory: str) -> list[str]:
    try:
        paths = [directory] if os.path.isfile(directory) else _node_files(directory)
    except OSError as error:
        raise UserError(
            f"Cannot read {directory}: {error.strerror}.", "Check the path and its permissions."
        ) from error
    if not paths:
        raise UserError(
            f"{directory} holds no recording: it has no *{SUFFIX} file.",
            "Name a directory that `mpiwhy run` wrote, such as one inside .mpiwhy/.",
        )
    return paths


def read_directories(directories: Sequence[str]) -> Recording:
    """Of several runs in a directory the latest is taken, and of copies of a file the longest."""
    copies: dict[object, list[str]] = {}
    runs = set()
    for directory in directories:
        heads = {path: read_head(path) for path in _files_named_by(directory)}
        latest = max((head.run_id for head in heads.values() if head), default=None)
        runs.add(latest)
        for path, head in heads.items():
            if not head or head.run_id == latest:
                copies.setdefault((head.host, head.at) if head else path, []).append(path)
    if len(runs - {None}) > 1:
        raise UserError("These directories hold different runs.", "Report one run at a time.")
    chosen = {key: max(paths, key=os.path.getsize) for key, paths in copies.items()}
    whole = {os.path.basename(path) for key, path in chosen.items() if key != path}
    return read_files(
        [p for key, p in chosen.items() if key != p or os.path.basename(p) not in whole], {}
    )
