"""The hosts of a launch with their slots, and which ranks the fullest of them gets."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mpiwhy.cpulist import MOST_RANKS, MOST_RANKS_ON_A_NODE, positive
from mpiwhy.errors import not_modelled
from mpiwhy.launchers.cmdline import Option
from mpiwhy.schedulers import registry as schedulers

_ENTRY = re.compile(r"(?:\w+@)?(\w[\w.-]*)(?:\s*:\s*(\S+)|\s+(?:slots|cpu|count)\s*=\s*(\S+))?")
_MAX_SLOTS = re.compile(r"\s+max[-_]slots\s*=\s*(\d+)")


class Host(NamedTuple):
    name: str
    slots: int | None  # None if the entry gives none


class Share(NamedTuple):
    """What one host gets."""

    host: str
    ranks: list[int]
    slots: int
    job_ranks: int
    job_hosts: int


def _entry(text: str, source: str) -> Host:
    text = " ".join(text.split())
    limit = _MAX_SLOTS.search(text)
    if not (entry := _ENTRY.fullmatch(_MAX_SLOTS.sub("", text))):
        raise not_modelled(f"`{text[:60]}` in {source}")
    count = entry[2] or entry[3] or (limit and limit[1])
    if count == "0":
        raise not_modelled(f"the host with no slots in {source}")
    return Host(entry[1], positive(count, f"`{text[:60]}` in {source}") if count else None)


def in_list(option: Option) -> list[Host]:
    return [_entry(text, option.words[0]) for text in "".join(option.values).split(",") if text]


def in_file(name: str, texts: Mapping[str, str]) -> list[Host]:
    lines = enumerate(texts.get(name, "").splitlines(), 1)
    if hosts := [_entry(line, f"{name}, line {at}") for at, line in lines if line.strip()]:
        return hosts
    raise ValueError(f"the host file {name} is missing, empty or larger than 1 MiB")


def in_allocation(env: Mapping[str, str]) -> list[Host]:
    return [Host(*each) for each in schedulers.slots(env)]


def deal(turns: Sequence[tuple[str, int]], ranks: int, slots: Mapping[str, int]) -> Share:
    """Each host takes its count of ranks in turn, round after round."""
    if ranks > MOST_RANKS:
        raise ValueError(f"the line has more than {MOST_RANKS:,} ranks")
    if not ranks or not any(count for _, count in turns):
        raise ValueError("the line gives no host a rank")
    given: dict[str, list[int]] = {}
    dealt = 0
    while dealt < ranks:
        for name, count in turns:
            if numbers := range(dealt, min(ranks, dealt + count)):
                given.setdefault(name, []).extend(numbers)
                dealt += count
    host = max(given, key=lambda name: len(given[name]))
    if len(given[host]) > MOST_RANKS_ON_A_NODE:
        raise ValueError(f"the line puts more than {MOST_RANKS_ON_A_NODE:,} ranks on one node")
    return Share(host, given[host], slots[host], ranks, len(given))
