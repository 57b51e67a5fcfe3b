"""What the commands in front of a launcher or a program do to its variables and its mask."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from mpiwhy.numberlist import parse_cpus
from mpiwhy.runtimes.unpredictable import not_modelled

# Open MPI takes masks only from a file. This gives each rank its entry of `0-3/4-7` without one.
PIN_BY_LOCAL_RANK = (
    "sh",
    "-c",
    'exec taskset -c $(echo $0 | cut -d/ -f$((OMPI_COMM_WORLD_LOCAL_RANK+1))) "$@"',
)
# The words of those that change neither.
_PLAIN = {
    "time": r"-[pv]",
    "nohup": r"--",
    "nice": r"-n|-*\d+",
    "stdbuf": r"-[ioe]\w+",
    "timeout": r"-[ks]|--[\w=-]+|[\d.]+[smhd]?|(SIG)?(KILL|TERM|INT)",
    "numactl": r"-l|--localalloc|--(interleave|membind|preferred)=.*",
}


@dataclass
class Prefix:
    rest: list[str]
    variables: dict[str, str | None] = field(default_factory=dict)
    masks: list[frozenset[int]] = field(default_factory=list)  # one for all, or by local rank


def _take_env(prefix: Prefix) -> None:
    words = prefix.rest
    while words and ("=" in words[0] or words[0] == "-u") and not words[0].startswith("--"):
        name, _, value = words.pop(0).partition("=")
        if name == "-u" and words:
            prefix.variables[words.pop(0)] = None
        else:
            prefix.variables[name] = value


def _take_taskset(prefix: Prefix) -> None:
    text = " ".join(prefix.rest[:2])
    if listed := re.fullmatch(r"(?:-c|--cpu-list) ([\d,-]+)", text):
        prefix.masks, prefix.rest = [parse_cpus(listed[1])], prefix.rest[2:]
    elif bits := re.match(r"(?:0x)?([0-9a-fA-F]{1,2048}) ", text):
        number = int(bits[1], 16)
        cpus = frozenset(cpu for cpu in range(number.bit_length()) if number >> cpu & 1)
        prefix.masks, prefix.rest = [cpus], prefix.rest[1:]
    else:
        raise not_modelled(f"`taskset {text}`")


def read_prefix(words: Sequence[str]) -> Prefix:
    prefix = Prefix(list(words))
    while prefix.rest:
        name = os.path.basename(prefix.rest[0])
        if tuple(prefix.rest[:3]) == PIN_BY_LOCAL_RANK and prefix.rest[3:]:
            prefix.masks = [parse_cpus(cpus) for cpus in prefix.rest[3].split("/")]
            del prefix.rest[:4]
            continue
        if name not in (*_PLAIN, "env", "taskset"):
            break
        del prefix.rest[0]
        if name == "env":
            _take_env(prefix)
        elif name == "taskset":
            _take_taskset(prefix)
        while name in _PLAIN and prefix.rest and re.fullmatch(_PLAIN[name], prefix.rest[0]):
            del prefix.rest[0]
        if prefix.rest and prefix.rest[0].startswith("-"):
            raise not_modelled(f"`{name} {prefix.rest[0]}`")
    return prefix
