"""The parser of every verb. argparse says what is wrong; this adds what to do next."""

from __future__ import annotations

import argparse

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any, NoReturn

_UNKNOWN = "unrecognized arguments: "


class Parser(argparse.ArgumentParser):
    def __init__(self, **how: Any) -> None:
        super().__init__(allow_abbrev=False, **how)  # a new option would break an abbreviation

    @property
    def flags(self) -> list[str]:
        return list(self._option_string_actions)

    def error(self, message: str) -> NoReturn:
        from mpiwhy.cli.mistakes import hint_for_option

        if message.startswith(_UNKNOWN):
            flag = message.removeprefix(_UNKNOWN).partition(" ")[0].partition("=")[0]
            message += f"\n{hint_for_option(flag, self.prog, self.flags)}"
        super().error(message)
