"""The two ways in which a launch line has no masks to predict."""

import re
from collections.abc import Collection

from mpiwhy.launchers.cmdline import LaunchLine

MOST_RANKS = 1_000_000
MOST_RANKS_ON_A_NODE = 16_384
MEASURE_IT = "Run the line under `mpiwhy run`, which measures the masks."


class Unpredictable(Exception):
    def __init__(self, cause: str, remedy: str = MEASURE_IT) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy


class Refused(Unpredictable):
    """The launcher itself would not start the job."""


def not_modelled(source: object) -> Unpredictable:
    return Unpredictable(f"mpiwhy cannot predict the effect of {source}")


def require_known_options(line: LaunchLine, known: Collection[str]) -> None:
    for context in line.contexts:
        for option in context.options:
            if option.name and option.name not in known:
                raise not_modelled(f"`{option.words[0]}`")


def positive(text: str, source: object) -> int:
    if not re.fullmatch(r"[0-9]{1,7}", text.strip()) or not 0 < int(text) <= MOST_RANKS:
        raise ValueError(f"{source} does not give a count from 1 to {MOST_RANKS:,}")
    return int(text)


def last_count(line: LaunchLine, *names: str) -> int | None:
    options = line.find(*names)
    return positive("".join(options[-1].values), f"`{options[-1]}`") if options else None


def rank_count(line: LaunchLine, names: Collection[str]) -> int | None:
    """Of all the programs on the line."""
    given = [[o for o in context.options if o.name in names] for context in line.contexts]
    if len(given) > 1 and not all(given):
        raise Unpredictable("one of several programs has no rank count", "Give each a `-n`.")
    counts = [positive("".join(each[-1].values), f"`{each[-1]}`") for each in given if each]
    return sum(counts) or None
