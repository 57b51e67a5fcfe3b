"""The parser of every subcommand. argparse says what is wrong; this adds what to do next."""

from __future__ import annotations

import argparse
import os

from mpiwhy import debug
from mpiwhy.cli.mistakes import hint_for_option
from mpiwhy.errors import UserError
from mpiwhy.launchers.programs import is_launcher

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any, NoReturn

_UNKNOWN = "unrecognized arguments: "


def _is_program(word: str) -> bool:
    is_executable = os.path.isfile(word) and os.access(word, os.X_OK)  # on some mounts all are
    return is_launcher(word) or (is_executable and not word.lower().endswith(".json"))


class _Debug(argparse.Action):
    def __call__(self, *_: object, **__: object) -> None:
        debug.turn_on()


class Parser(argparse.ArgumentParser):
    def __init__(self, **how: Any) -> None:
        super().__init__(allow_abbrev=False, **how)  # a new option would break an abbreviation
        purpose = f"show tracebacks, and what mpiwhy does itself (or set {debug.VARIABLE}=1)"
        self.add_argument(
            "--debug", action=_Debug, nargs=0, default=argparse.SUPPRESS, help=purpose
        )

    def parse_before_command(self, arguments: list[str]) -> argparse.Namespace:
        """For a parser whose `command` takes all the rest. A `--` in front of that is dropped.

        `--json ./wrap.sh ./app` must neither run half the command nor overwrite the script.
        """
        options = self.parse_known_args(arguments)[0]
        for flag, value, following in zip(arguments, arguments[1:], arguments[2:], strict=False):
            if flag not in ("--json", "--out") or getattr(options, flag[2:], None) != value:
                continue
            is_meant = following.partition("=")[0] in ("--", *self._option_string_actions)
            if _is_program(value) and not is_meant:
                what = "FILE" if flag == "--json" else "DIR"
                raise UserError(
                    f"{flag} lacks its {what}: {value} looks like the start of the command.",
                    f"Write it as: {self.prog} {flag} {what} -- COMMAND...",
                )
        options = self.parse_args(arguments)
        words = getattr(options, "command", [])
        options.command = words[1:] if words[:1] == ["--"] else words
        return options

    def error(self, message: str) -> NoReturn:
        if message.startswith(_UNKNOWN):
            flag = message.removeprefix(_UNKNOWN).partition(" ")[0].partition("=")[0]
            hint = hint_for_option(flag, self.prog, self._option_string_actions)
            message = f"{_UNKNOWN}{flag}\n{hint}"  # without the rest, which may hold a credential
        super().error(message)
