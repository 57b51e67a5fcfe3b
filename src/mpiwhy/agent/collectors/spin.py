"""Tells whether a thread works or spins, from the instructions at which the kernel finds it.

Surplus threads that work cost almost nothing; those that spin cost nearly the whole run, and the
scheduler's counters are the same for both. Sampling through perf_event_open needs no signal and
does not stop the thread. Where the kernel refuses it, nothing is counted.
"""

import os
from collections import Counter

from mpiwhy.libraries import mpi, thread_pools
from mpiwhy.linux import elf, procfs
from mpiwhy.linux.address_space import root_of
from mpiwhy.linux.perf_events import Sampling

PERIOD_NS = 1_700_000  # no multiple of a scheduler tick
MAX_AT_ONCE = 16

_REACH = 24  # bytes of a spin loop on either side of its hint
_LOOP_BYTES = 8  # a thread that spins is mostly found just after its hint
_SPIN_HINTS = {
    "x86_64": (b"\xf3\x90", b"\x90" * 6),  # pause; OpenBLAS's run of nops
    "aarch64": (b"\x3f\x20\x03\xd5", b"\xdf\x3f\x03\xd5", b"\x1f\x20\x03\xd5" * 4),  # yield; isb
}
_MACHINE = os.uname().machine


def _has_hint(code: bytes) -> bool:
    return any(hint in code for hint in _SPIN_HINTS[_MACHINE])


def has_spin_hint_near(path: str, address: int) -> bool:
    return _has_hint(elf.bytes_at(path, address - _LOOP_BYTES, 2 * _LOOP_BYTES))


def _spins_at(path: str, offset: int) -> bool | None:
    """None inside MPI."""
    if mpi.is_part_of_mpi(path):
        return None
    if thread_pools.is_only_overhead(path):
        return True
    try:
        with open(path, "rb", buffering=0) as file:
            code = os.pread(file.fileno(), 2 * _REACH, max(0, offset - _REACH))
    except OSError:
        return False
    return _has_hint(code)


class SpinSampler:
    open_count = 0

    def __init__(self, tid: int) -> None:
        """Raises OSError where the kernel does not allow it."""
        self._sampling = Sampling(tid, PERIOD_NS)
        self._root = root_of(tid)
        self._mappings = procfs.code_mappings(tid)
        self._verdicts: dict[int, bool | None] = {}
        SpinSampler.open_count += 1

    def close(self) -> None:
        self._sampling.close()
        SpinSampler.open_count -= 1

    def _verdict(self, address: int) -> bool | None:
        if address not in self._verdicts:
            self._verdicts[address] = next(
                (
                    _spins_at(self._root + path, address - start + offset)
                    for start, end, offset, path in self._mappings
                    if start <= address < end
                ),
                False,
            )
        return self._verdicts[address]

    def take(self) -> tuple[int, int, int]:
        """The new samples outside MPI, how many of them were in a spin loop, and those inside."""
        verdicts: Counter[bool | None] = Counter()
        addresses = Counter(int.from_bytes(each, "little") for each in self._sampling.take())
        for address, count in addresses.items():
            verdicts[self._verdict(address)] += count
        return verdicts[True] + verdicts[False], verdicts[True], verdicts[None]
