"""Tells whether a thread works or spins, from the instructions at which the kernel finds it.

Surplus threads that work cost almost nothing; those that spin cost nearly the whole run, and the
scheduler's counters are the same for both. Sampling through perf_event_open needs no signal and
does not stop the thread. Where the kernel refuses it, nothing is counted.
"""

import mmap
import os
import struct
from collections import Counter

from mpiwhy.observe import procfs
from mpiwhy.runtimes import libraries, pools

PERIOD_NS = 1_700_000  # no multiple of a scheduler tick
MAX_AT_ONCE = 16

_SYSCALL = {"x86_64": 298, "aarch64": 241}
_SOFTWARE, _TASK_CLOCK, _SAMPLE_IP, _USER_ONLY, _CLOEXEC, _RECORD_SAMPLE = 1, 1, 1, 0x60, 8, 9
_HEAD_AT, _TAIL_AT = 1024, 1032
_POSITION, _EVENT = struct.Struct("=Q"), struct.Struct("=I2xH")
_REACH = 24  # bytes of a spin loop on either side of its hint
_SPIN_HINTS = {
    "x86_64": (b"\xf3\x90", b"\x90" * 6),  # pause; OpenBLAS's run of nops
    "aarch64": (b"\x3f\x20\x03\xd5", b"\xdf\x3f\x03\xd5", b"\x1f\x20\x03\xd5" * 4),  # yield; isb
}
_MACHINE = os.uname().machine


def _open_event(tid: int) -> int:
    import ctypes  # slow to import, and healthy jobs never get here

    attributes = struct.pack(
        "=2I5Q16x", _SOFTWARE, 64, _TASK_CLOCK, PERIOD_NS, _SAMPLE_IP, 0, _USER_ONLY
    )
    number, *numbers = map(ctypes.c_long, (_SYSCALL[_MACHINE], tid, -1, -1, _CLOEXEC))
    descriptor: int = ctypes.CDLL(None, use_errno=True).syscall(number, attributes, *numbers)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "perf_event_open")
    return descriptor


def _spins_at(path: str, offset: int) -> bool | None:
    """None inside MPI."""
    if libraries.is_part_of_mpi(path):
        return None
    if pools.is_only_overhead(path):
        return True
    try:
        with open(path, "rb", buffering=0) as file:
            code = os.pread(file.fileno(), 2 * _REACH, max(0, offset - _REACH))
    except OSError:
        return False
    return any(hint in code for hint in _SPIN_HINTS[_MACHINE])


class SpinSampler:
    open_count = 0

    def __init__(self, tid: int) -> None:
        """Raises OSError where the kernel does not allow it."""
        descriptor = _open_event(tid)
        try:
            self._ring = mmap.mmap(descriptor, 2 * mmap.PAGESIZE)
        finally:
            os.close(descriptor)
        self._mappings = procfs.code_mappings(tid)
        self._verdicts: dict[int, bool | None] = {}
        SpinSampler.open_count += 1

    def close(self) -> None:
        self._ring.close()
        SpinSampler.open_count -= 1

    def _addresses(self) -> Counter[int]:
        (head,), (tail,) = (_POSITION.unpack_from(self._ring, at) for at in (_HEAD_AT, _TAIL_AT))
        data = self._ring[mmap.PAGESIZE :] * 2  # an event can wrap around the ring's end
        addresses: Counter[int] = Counter()
        while tail < head:
            kind, size = _EVENT.unpack_from(data, tail % mmap.PAGESIZE)
            if kind == _RECORD_SAMPLE:
                addresses[_POSITION.unpack_from(data, tail % mmap.PAGESIZE + _EVENT.size)[0]] += 1
            tail += size or head
        _POSITION.pack_into(self._ring, _TAIL_AT, head)
        return addresses

    def _verdict(self, address: int) -> bool | None:
        if address not in self._verdicts:
            self._verdicts[address] = next(
                (
                    _spins_at(path, address - start + offset)
                    for start, end, offset, path in self._mappings
                    if start <= address < end
                ),
                False,
            )
        return self._verdicts[address]

    def take(self) -> tuple[int, int, int]:
        """The new samples outside MPI, how many of them were in a spin loop, and those inside."""
        verdicts: Counter[bool | None] = Counter()
        for address, count in self._addresses().items():
            verdicts[self._verdict(address)] += count
        return verdicts[True] + verdicts[False], verdicts[True], verdicts[None]
