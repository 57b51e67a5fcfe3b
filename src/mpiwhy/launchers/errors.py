"""The two ways in which a launch line has no masks to predict."""

from collections.abc import Collection

from mpiwhy.cpulist import MOST_RANKS as MOST_RANKS
from mpiwhy.cpulist import positive as positive
from mpiwhy.errors import MEASURE_IT as MEASURE_IT
from mpiwhy.errors import Refused as Refused
from mpiwhy.errors import Unpredictable as Unpredictable
from mpiwhy.errors import not_modelled as not_modelled
from mpiwhy.launchers.cmdline import LaunchLine

MOST_RANKS_ON_A_NODE = 16_384


def require_known_options(line: LaunchLine, known: Collection[str]) -> None:
    for context in line.contexts:
        for option in context.options:
            if option.name and option.name not in known:
                raise not_modelled(f"`{option.words[0]}`")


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
