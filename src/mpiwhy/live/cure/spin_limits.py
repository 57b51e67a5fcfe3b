"""Finds, in a running rank, the variable that says how long a pool's idle workers spin.

The pools read it from the environment once, as they are loaded. Setting it there would slow a rank
whose workers have CPUs to spin on, so the cure changes the variable itself when it has measured
that they do not. It limits a wait and nothing else, so no result depends on it.
"""

import os
from contextlib import suppress
from typing import NamedTuple

from mpiwhy.libraries.thread_pools import Pool, SpinVariable, pool_of
from mpiwhy.linux import elf, procfs
from mpiwhy.linux.address_space import AddressSpace

MOST_DATA_BYTES = 1 << 20


class SpinLimit(NamedTuple):
    pid: int
    address: int
    spinning: bytes
    asleep: bytes
    setting: dict[str, str]

    def set(self, sleeps: bool) -> None:
        """Only while the other value is still there, as the library may have been unloaded."""
        old, new = (self.spinning, self.asleep) if sleeps else (self.asleep, self.spinning)
        # It may have ended.
        with suppress(OSError), open(f"/proc/{self.pid}/mem", "r+b", buffering=0) as memory:
            if os.pread(memory.fileno(), len(old), self.address) == old:
                os.pwrite(memory.fileno(), new, self.address)


def _only_place_in(data: bytes, variable: SpinVariable) -> int | None:
    words = memoryview(data[: len(data) - len(data) % 8]).cast("Q" if variable.size == 8 else "I")
    places = [at * variable.size for at, word in enumerate(words) if word in variable.usual]
    return places[0] if len(places) == 1 else None


def _address(
    pid: int, path: str, base: int, variable: SpinVariable, is_own_file: bool
) -> int | None:
    """By its name. In the pool's own library, if that is stripped, by a value that only it has."""
    if (address := elf.variable_named(path, variable.symbol, variable.size)) is not None:
        return base + address
    start, size = elf.data_of(path) if is_own_file else (0, 0)
    data = procfs.memory(pid, base + start, size) if size <= MOST_DATA_BYTES else b""
    place = _only_place_in(data, variable)
    return None if place is None else base + start + place


def _pool_at(space: AddressSpace, entry: int) -> tuple[Pool, str, int] | None:
    """With its file and that file's base."""
    if not (mapping := space.mapping_at(entry)):
        return None
    frame = space.frame_at(entry + 1)
    return pool_of(mapping.path, frame.function), mapping.path, mapping.base


def find_spin_limits(pid: int, entries: list[int]) -> list[SpinLimit]:
    """`entries` are the addresses at which its threads started."""
    space, limits = AddressSpace.of_process(pid), []
    for pool, path, base in set(filter(None, (_pool_at(space, entry) for entry in entries))):
        if not (variable := pool.spin_variable):
            continue
        is_own_file = pool_of(path, "") == pool
        address = _address(pid, space.openable(path), base, variable, is_own_file)
        now = procfs.memory(pid, address, variable.size) if address else b""
        if address and int.from_bytes(now, "little") in variable.usual:
            asleep = variable.asleep.to_bytes(variable.size, "little")
            limits.append(SpinLimit(pid, address, now, asleep, variable.setting))
    return limits
