"""Copies the registers and the stack of threads that spin, by stopping each for some microseconds.

It is for a job that is reported as hung, on a kernel that forbids sampling. It runs as a program of
its own, with no import of mpiwhy: a tracer's other threads would hear of the stops, and mpiwhy's
main thread would take one for the job's.
"""

import ctypes
import marshal
import os
import signal
import sys
import time

_DETACH, _GET_REGISTERS, _SEIZE, _INTERRUPT = 17, 0x4204, 0x4206, 0x4207
_GENERAL_REGISTERS, _ANY_THREAD, _STOP_EVENT = 1, 0x4000_0000, 128
_STACK_POINTER_AT = 19 if os.uname().machine == "x86_64" else 31


def _ptrace(request: int, tid: int, address: int = 0, data: int = 0) -> None:
    numbers = map(ctypes.c_long, (request, tid, address, data))
    if ctypes.CDLL(None, use_errno=True).ptrace(*numbers) != 0:
        raise OSError(ctypes.get_errno(), "ptrace")


def _copy(tid: int, stack_bytes: int) -> tuple[list[int], bytes]:
    registers = (ctypes.c_uint64 * 64)()
    vector = (ctypes.c_uint64 * 2)(ctypes.addressof(registers), ctypes.sizeof(registers))
    _ptrace(_SEIZE, tid)
    _ptrace(_INTERRUPT, tid)
    status = os.waitpid(tid, _ANY_THREAD)[1]
    try:
        _ptrace(_GET_REGISTERS, tid, _GENERAL_REGISTERS, ctypes.addressof(vector))
        with open(f"/proc/{tid}/mem", "rb", buffering=0) as memory:
            stack = os.pread(memory.fileno(), stack_bytes, registers[_STACK_POINTER_AT])
        return list(registers), stack
    finally:
        # A signal that came first is the thread's, and must still reach it.
        _ptrace(_DETACH, tid, 0, 0 if status >> 16 == _STOP_EVENT else os.WSTOPSIG(status))


def _times_blocked(tid: int) -> bytes | None:
    """None unless it runs or could run."""
    with open(f"/proc/{tid}/status", "rb") as file:
        status = file.read()
    count = status.partition(b"\nvoluntary_ctxt_switches:")[2].split()[:1]
    return count[0] if count and b"\nState:\tR" in status else None


def main(stack_bytes: int, rounds: int, tids: list[int]) -> None:
    """A stop makes some blocking calls fail, so it spares a thread that has blocked lately."""
    signal.alarm(10)  # the kernel lets the threads go when their tracer ends
    copies: dict[int, list[tuple[list[int], bytes]]] = {tid: [] for tid in tids}
    spinning = dict.fromkeys(tids, b"")
    for turn in range(rounds + 1):
        for tid in list(spinning):
            try:
                if turn and _times_blocked(tid) != spinning[tid]:
                    raise BlockingIOError
                if turn:
                    copies[tid].append(_copy(tid, stack_bytes))
                spinning[tid] = _times_blocked(tid) or b""
            except OSError:
                del spinning[tid]
        time.sleep(0.002 if turn else 0.2)
    sys.stdout.buffer.write(marshal.dumps(copies))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), [int(word) for word in sys.argv[3:]])
