"""Checks where results will go. A typing mistake should cost a second, not the run."""

import os

from mpiwhy.errors import UserError


def check_file(option: str, path: str | None, made_by_us: str | None = None) -> None:
    """`made_by_us` is a directory that will exist by the time the file is written."""
    if path is None or path == "-":
        return
    folder = os.path.dirname(path) or "."
    is_coming = made_by_us and os.path.abspath(folder) == os.path.abspath(made_by_us)
    is_taken = made_by_us and os.path.abspath(path) == os.path.abspath(made_by_us)
    if not path or os.path.isdir(path) or is_taken or not (is_coming or os.path.isdir(folder)):
        raise UserError(f"{option} {path}: not a file in an existing directory.", "Name one.")
    written = path if os.path.exists(path) else folder
    if os.path.isdir(folder) and not os.access(written, os.W_OK, effective_ids=True):
        raise UserError(f"{option} {path}: you may not write there.", "Name another file.")


def check_spared(option: str, path: str | None, source: str | None, what: str) -> None:
    """`source` is a file that the command reads, and `what` its name in a sentence."""
    both = [each for each in (path, source) if each and each != "-" and os.path.exists(each)]
    if len(both) == 2 and os.path.samefile(*both):
        raise UserError(f"{option} {path} would overwrite {what}.", "Name another file.")


def check_destinations(json_path: str | None, directory: str | None) -> None:
    check_file("--json", json_path, directory)
    if directory and os.path.exists(directory) and not os.path.isdir(directory):
        raise UserError(f"--out {directory}: not a directory.", "Name a new or an empty one.")
