"""What the commands in front of a launcher or a program do to its variables and its mask."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from mpiwhy.cpulist import MAX_CPU, MOST_RANKS_ON_A_NODE, parse_cpus, whole_number
from mpiwhy.errors import not_modelled
from mpiwhy.launchers import prefix_commands
from mpiwhy.launchers.prefix_commands import Wrapper


@dataclass
class Prefix:
    rest: list[str]
    variables: dict[str, str | None] = field(default_factory=dict)
    masks: list[frozenset[int]] = field(default_factory=list)  # one for all, or by local rank
    narrows_only: bool = False  # numactl refuses CPUs outside the mask that it starts with


def _listed(text: str, wrapper: Wrapper) -> frozenset[int]:
    """`0-3,8-14:2`."""
    cpus: set[int] = set()
    for part in text.split(","):
        if not (match := re.fullmatch(r"([0-9]+(?:-[0-9]+)?)(?::([1-9][0-9]{0,4}))?", part)):
            raise not_modelled(f"`{wrapper}`")
        cpus.update(sorted(parse_cpus(match[1]))[:: int(match[2] or 1)])
    return frozenset(cpus)


def _taskset_mask(taskset: Wrapper) -> frozenset[int]:
    text = "".join(taskset.operands)
    if taskset.find("cpu-list"):
        return _listed(text, taskset)
    if not re.fullmatch(r"(0x)?[0-9a-fA-F][0-9a-fA-F,]*", text):
        raise not_modelled(f"`{taskset}`")
    number = int(text.replace(",", ""), 16)
    return frozenset(cpu for cpu in range(MAX_CPU + 1) if number >> cpu & 1)


def _masks_of_a_plan(shell: Wrapper) -> list[frozenset[int]]:
    _, script, entries = shell.operands
    if script == prefix_commands.PIN_BY_LOCAL_RANK:
        return [parse_cpus(cpus) for cpus in entries.split("/")]
    masks: list[frozenset[int]] = []
    for below, _, cpus in (entry.partition(":") for entry in entries.split()):
        masks += [parse_cpus(cpus)] * (
            min(whole_number(below) or 0, MOST_RANKS_ON_A_NODE) - len(masks)
        )
    return masks


def _follow(prefix: Prefix, wrapper: Wrapper) -> None:
    if unclear := wrapper.unknown_option or next(iter(wrapper.find("cpunodebind")), None):
        raise not_modelled(f"`{wrapper.name} {unclear.words[0]}`")
    if wrapper.empties_environment or wrapper.find("chdir"):
        raise not_modelled(f"`env {wrapper.options[0]}`")
    if wrapper.name == "env":
        prefix.variables |= dict.fromkeys(option.value for option in wrapper.find("unset"))
        prefix.variables |= dict(operand.split("=", 1) for operand in wrapper.operands)
    elif wrapper.name == "taskset":
        prefix.masks, prefix.narrows_only = [_taskset_mask(wrapper)], False
    elif wrapper.name == "sh":
        prefix.masks, prefix.narrows_only = _masks_of_a_plan(wrapper), False
    elif (lists := wrapper.find("physcpubind")) and not prefix.masks:
        prefix.masks = [_listed(lists[-1].value, wrapper)]
        prefix.narrows_only = not wrapper.find("all")
    elif wrapper.pins:
        raise not_modelled(f"`{wrapper}`")


def read_prefix(words: Sequence[str]) -> Prefix:
    chain, rest = prefix_commands.split(words)
    prefix = Prefix(rest)
    for wrapper in chain:
        _follow(prefix, wrapper)
    return prefix
