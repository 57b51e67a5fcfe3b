"""Sets of CPUs or ranks, written as the kernel writes them: `0-3,8`."""

from collections.abc import Iterable
from functools import lru_cache

MAX_CPU = 8191


@lru_cache(maxsize=4096)
def parse_cpus(text: str) -> frozenset[int]:
    cpus: set[int] = set()
    for part in filter(None, text.strip().split(",")):
        first, dash, last = part.partition("-")
        low, high = int(first), int(last if dash else first)
        if not 0 <= low <= high <= MAX_CPU:
            raise ValueError(f"{part!r} is no range of CPUs between 0 and {MAX_CPU}")
        cpus.update(range(low, high + 1))
    return frozenset(cpus)


def runs(numbers: Iterable[int]) -> list[tuple[int, int]]:
    found: list[tuple[int, int]] = []
    for number in sorted(set(numbers)):
        if found and found[-1][1] == number - 1:
            found[-1] = (found[-1][0], number)
        else:
            found.append((number, number))
    return found


def format_list(numbers: Iterable[int]) -> str:
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in runs(numbers))


@lru_cache(maxsize=4096)
def format_cpus(cpus: frozenset[int]) -> str:
    return format_list(cpus)


@lru_cache(maxsize=4096)
def format_mask(mask: bytes) -> str:
    bits = int.from_bytes(mask, "little")
    return format_list(cpu for cpu in range(bits.bit_length()) if bits >> cpu & 1)
