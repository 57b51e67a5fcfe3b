"""Sets of CPUs or ranks, written as the kernel writes them: `0-3,8`."""

from collections.abc import Iterable
from functools import lru_cache

Cpus = frozenset[int]
MAX_CPU = 8191
MOST_RANKS = 1_000_000
MOST_RANKS_ON_A_NODE = 16_384


def whole_number(text: str | None) -> int | None:
    """Plain digits only: `int` also takes `1_0`, and fails on some of what `isdigit` takes."""
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 10 else None


def positive(text: str, source: object) -> int:
    """A count of ranks or CPUs that `source`, such as an option, gives."""
    if not (count := whole_number(text.strip())) or count > MOST_RANKS:
        raise ValueError(f"{source} does not give a count from 1 to {MOST_RANKS:,}")
    return count


@lru_cache(maxsize=4096)
def parse_cpus(text: str) -> frozenset[int]:
    cpus: set[int] = set()
    for part in filter(None, text.strip().split(",")):
        first, dash, last = part.partition("-")
        low, high = whole_number(first.strip()), whole_number((last if dash else first).strip())
        if low is None or high is None or not low <= high <= MAX_CPU:
            raise ValueError(f"{part[:30]!r} is no range of CPUs between 0 and {MAX_CPU}")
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


def runs_without(numbers: Iterable[int], size: int) -> list[tuple[int, int]]:
    """Those of `range(size)` that are not among `numbers`, at no cost for a huge size."""
    taken = sorted({number for number in numbers if 0 <= number < size})
    between = zip([-1, *taken], [*taken, size], strict=True)
    return [(before + 1, after - 1) for before, after in between if after - before > 1]


def format_runs(spans: Iterable[tuple[int, int]]) -> str:
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in spans)


def format_list(numbers: Iterable[int]) -> str:
    return format_runs(runs(numbers))


@lru_cache(maxsize=4096)
def format_cpus(cpus: frozenset[int]) -> str:
    return format_list(cpus)


@lru_cache(maxsize=4096)
def format_mask(mask: bytes) -> str:
    bits = int.from_bytes(mask, "little")
    return format_list(cpu for cpu in range(bits.bit_length()) if bits >> cpu & 1)
