"""Lists of hosts, in which schedulers fold numbers into ranges."""

import re
from itertools import islice

MOST_HOSTS = 100_000
_LONGEST_HOST_NAME = 255


def _is_short(item: str) -> bool:
    return len(re.sub(r"\[[^\]]*\]", "0", item)) <= _LONGEST_HOST_NAME


def _expanded(item: str) -> list[str]:
    names = [""]
    for plain, ranges in re.findall(r"([^\[]*)(?:\[([^\[\]]*)\])?", item.partition(":")[0]):
        numbers = (
            f"{number:0{len(low)}}"
            for low, high in re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", ranges)
            for number in range(int(low), int(high or low) + 1)
        )
        endings = list(islice(numbers, MOST_HOSTS // len(names))) or [""]
        names = [name + plain + ending for name in names for ending in endings]
    return names


def hosts_in_list(text: str) -> list[str]:
    """`a:4,b` or Slurm's `node[01-03,7],login`; no more than MOST_HOSTS."""
    items = re.findall(r"(?:[^,\[]|\[[^\[\]]*\])+", text)
    names = (name for item in items if _is_short(item) for name in _expanded(item))
    return list(islice(names, MOST_HOSTS))
