"""Chooses a config file, and finds mpiwhy's table in it."""

import os
import re
import tomllib
from collections.abc import Iterable
from typing import Any, NamedTuple

from mpiwhy.cli.config_keys import options_in
from mpiwhy.cli.main import say_error
from mpiwhy.errors import UserError
from mpiwhy.supervisor.options import MOST_CONFIG_BYTES, PYPROJECT

_TOML = "TOML wants UTF-8, `key = value`, text in straight quotes, and true or false in lower case."


class Config(NamedTuple):
    path: str
    options: dict[str, Any]


def _document(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            data = file.read(MOST_CONFIG_BYTES + 1)
        if len(data) > MOST_CONFIG_BYTES:
            raise ValueError(f"it is larger than {MOST_CONFIG_BYTES >> 20} MiB")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        step = "Check the path and its permissions."
        raise UserError(f"Could not read {path}: {error.strerror}.", step) from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"Could not read {path}: {error}.", _TOML) from error


def _take(table: object, name: str) -> object:
    keys = [key for key in table if key.lower() == name] if isinstance(table, dict) else []
    return table.pop(keys[0]) if keys and isinstance(table, dict) else None


def _table(document: dict[str, Any], path: str) -> dict[str, Any] | None:
    """A file of our own may have the header too, as when it was cut from a pyproject.toml."""
    nested = _take(_take(document, "tool"), "mpiwhy")
    is_shared = os.path.basename(path) == PYPROJECT
    if nested is None and not is_shared:
        nested = _take(document, "mpiwhy")
    if nested is None:
        return None if is_shared else document
    if not isinstance(nested, dict):
        raise UserError(f"{path}: mpiwhy is not a table.", "Head its keys with [tool.mpiwhy].")
    if strays := [key for key in document if not is_shared or key.lower() == "max"]:
        problem = f"{path}: {strays[0]} stands outside the table [tool.mpiwhy]."
        raise UserError(problem, "Move it inside; the budgets' header is [tool.mpiwhy.max].")
    return nested


def _is_our_mistake(error: UserError, path: str) -> bool:
    """Whether a file that is no valid TOML goes wrong in a key or a value of mpiwhy's."""
    cause = error.__cause__
    if not isinstance(cause, tomllib.TOMLDecodeError):
        return False
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(MOST_CONFIG_BYTES).split("\n")
    number = re.search(r"at line (\d+)", str(cause))
    lines = lines[: int(number[1])] if number else lines
    headers = [line for line in lines if line.lstrip().startswith("[")]
    return bool(headers) and "mpiwhy" in headers[-1].partition("]")[0].lower()


def _is_trusted(path: str) -> bool:
    """A file in /tmp must not stop another user's jobs, or choose the files that they write."""
    try:
        return {os.lstat(path).st_uid, os.stat(path).st_uid} <= {os.geteuid(), 0}
    except OSError:
        return False


def named_config(path: str) -> Config:
    if (table := _table(_document(path), path)) is None:
        raise UserError(f"{path} has no table [tool.mpiwhy].", "Add one, or name another file.")
    return Config(path, options_in(table, path))


def nearest_config(candidates: Iterable[str]) -> Config | None:
    for path in map(os.path.relpath, candidates):
        if not _is_trusted(path):
            problem = f"{path} is ignored, as it belongs to another user."
            say_error(UserError(problem, "To obey it, name it with --config."))
        elif os.path.basename(path) != PYPROJECT:
            return named_config(path)
        else:
            try:
                document = _document(path)
            except UserError as error:  # other tools share this file, and it may be theirs to fix
                if _is_our_mistake(error, path):
                    raise
                step = "It is ignored: its options and gates do not apply to this run."
                say_error(UserError(error.problem, step))
                return None
            if (table := _table(document, path)) is not None:
                return Config(path, options_in(table, path))
            if _take(document, "mpiwhy") or _take(_take(document, "tools"), "mpiwhy"):
                say_error(
                    UserError(f"{path}: mpiwhy's table is ignored.", "Name it [tool.mpiwhy].")
                )
    return None
