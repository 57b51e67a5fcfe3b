"""The keys of a config file, and how each one's value is read."""

import os
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from mpiwhy.cli import gate_options
from mpiwhy.cli.names import known_name, suggestion
from mpiwhy.cli.option_values import idle, seconds
from mpiwhy.errors import UserError

T = TypeVar("T")
_PATHS = ("json", "out", "baseline")


def _switch(value: object) -> bool:
    if (word := str(value).strip().lower()) not in ("true", "false"):
        raise ArgumentTypeError(f"{value!r} is neither true nor false")
    return word == "true"


def _path(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ArgumentTypeError(f"{value!r} is not a path in quotes")
    return value


def _one(read: Callable[[str], T]) -> Callable[[object], T]:
    return lambda value: read(str(value))


def _list(read: Callable[[str], list[T]], example: str) -> Callable[[object], list[T]]:
    def read_all(value: object) -> list[T]:
        texts = value if isinstance(value, list) else [value]
        if not all(isinstance(text, str) for text in texts):
            raise ArgumentTypeError(f'{value!r} is not a list such as ["{example}"]')
        return [item for text in texts for item in read(str(text))]

    return read_all


def _dotted(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """TOML makes a nested table of `fences.init`, and one key of `"fences.init"`."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _budgets(value: object) -> list[tuple[str, float]]:
    if not isinstance(value, dict):
        return _list(gate_options.budgets, "fences.init=2")(value)
    found: dict[str, float] = {}
    for typed, text in _dotted(value):
        if key := known_name(typed.rpartition(".")[2], KEYS):
            raise ArgumentTypeError(f"{key} is no budget; move it above the budgets' table")
        metric, limit = gate_options.budget(typed, str(text))
        if metric in found:
            raise ArgumentTypeError(f"{metric} is set twice")
        found[metric] = limit
    return list(found.items())


KEYS: dict[str, Callable[[object], object]] = {
    "fail-on": _list(gate_options.rules_or_problem, "problem"),
    "ignore": _list(gate_options.rules, "slow-start"),
    "max": _budgets,
    "tolerance": _one(gate_options.percent),
    "hang-after": _one(seconds),
    "timeout": _one(seconds),
    "idle": _one(idle),
    **dict.fromkeys(_PATHS, _path),
    **dict.fromkeys(
        ("cure", "stop-on-hang", "stacks", "watch-output", "fold-output", "annotations"), _switch
    ),
}


def options_in(table: Mapping[str, object], path: str) -> dict[str, object]:
    """By argparse's names. A relative path starts at the file, wherever mpiwhy is run."""
    options: dict[str, object] = {}
    for typed, raw in table.items():
        if not (key := known_name(typed.lstrip("-"), KEYS)):
            step = f"{suggestion(typed, KEYS)}The keys are {', '.join(KEYS)}."
            if "." in typed or isinstance(raw, dict):
                step += " Budgets go in the table `max`."
            raise UserError(f"{path}: there is no key named {typed!r}.", step)
        if (name := key.replace("-", "_")) in options:
            raise UserError(f"{path}: {key} is set twice.", "Keep one spelling of it.")
        try:
            options[name] = value = KEYS[key](raw)
        except ArgumentTypeError as error:
            step = "Correct it, or add --no-config."
            raise UserError(f"{path}: {typed}: {error}.", step) from error
        if key in _PATHS and value != "-":
            options[name] = os.path.join(os.path.dirname(path), os.path.expanduser(str(value)))
    return options
