"""The hosts of a launch with their slots, and which ranks the fullest of them gets."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mpiwhy.launchers.cmdline import Option
from mpiwhy.launchers.errors import (
    MOST_RANKS,
    MOST_RANKS_ON_A_NODE,
    Unpredictable,
    not_modelled,
    positive,
)
from mpiwhy.launchers.files import sources

_ENTRY = re.compile(r"(?:\w+@)?(\w[\w.-]*)(?:\s*:\s*(\S+)|\s+(?:slots|cpu|count)\s*=\s*(\S+))?")
_MAX_SLOTS = re.compile(r"\s+max[-_]slots\s*=\s*(\d+)")
_OTHER_SCHEDULERS = ("PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE", "FLUX_URI", "COBALT_JOBID")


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
    """Slurm's; none outside an allocation."""
    if other := next((name for name in _OTHER_SCHEDULERS if name in env), None):
        raise not_modelled(f"the scheduler that set {other}")
    if "SLURM_JOBID" not in env and "SLURM_JOB_ID" not in env:
        return []
    names = sources.hosts_in_list(env.get("SLURM_NODELIST", ""))
    runs = re.findall(r"([1-9]\d{0,5})(?:\(x(\d{1,5})\))?", env.get("SLURM_TASKS_PER_NODE", ""))
    if not names or len(names) != sum(int(repeats or 1) for _, repeats in runs):
        raise Unpredictable(
            "SLURM_NODELIST and SLURM_TASKS_PER_NODE do not describe the allocation"
        )
    slots = [int(tasks) for tasks, repeats in runs for _ in range(int(repeats or 1))]
    return list(map(Host, names, slots))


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
