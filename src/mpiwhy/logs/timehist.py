"""Reads the text of `perf sched timehist`: where each thread ran, and which ones took turns.

A row says that a thread left a CPU. Rows are found wherever they stand in a line, so an excerpt
may be quoted or have prose around it.
"""

import re
from collections import Counter

from msgspec import Struct, field

LONGEST_TURN_S = 0.001
MOST_THREADS = 50_000
_ROW = re.compile(
    rb"(?<!\d)(\d{1,12}[.,]\d{3,9})[ \t]+\[(\d{1,5})\][ \t]++(?:[si]  ++)?"  # time, CPU, -V's mark
    rb"([^\n]{1,40}?)\[(\d{1,9})(?:/(-?\d{1,9}))?\]"  # name[tid/pid]
    rb"(?:[ \t]+(\d{1,12}[.,]\d+)){3}"  # wait, delay and run time; the last is kept
)
_LINES_OF_PROSE_TO_A_ROW = 50


class TracedThread(Struct):
    name: str
    tid: int
    pid: int
    last_cpu: int
    run_s: float = 0.0
    migrations: int = 0
    slices_by_cpu: Counter[int] = field(default_factory=Counter)


class Turns(Struct):
    """The times that one of two threads of a process left its CPU just after the other."""

    count: int = 0
    apart: int = 0  # on different CPUs
    seconds: float = 0.0
    run_s: float = 0.0


def is_timehist(head: bytes) -> bool:
    rows = len(_ROW.findall(head))
    return rows > 0 and rows * _LINES_OF_PROSE_TO_A_ROW >= head.count(b"\n")


def _number(text: bytes) -> float:
    return float(text.replace(b",", b"."))


class SchedTrace:
    def __init__(self) -> None:
        self.threads: dict[int, TracedThread] = {}
        self.turns: dict[tuple[int, int], Turns] = {}  # by the two tids, the lower first
        self.rows = 0
        self.rows_left_out = 0
        self._first, self._last = float("inf"), 0.0
        self._latest: dict[int, tuple[TracedThread, float]] = {}  # by pid

    @property
    def seconds(self) -> float:
        return max(0.0, self._last - self._first)

    def read(self, block: bytes) -> None:
        for time, cpu, name, tid, pid, run_ms in _ROW.findall(block):
            if not (thread := self.threads.get(int(tid))):
                if len(self.threads) >= MOST_THREADS:
                    self.rows_left_out += 1
                    continue
                thread = TracedThread(name="", tid=int(tid), pid=int(tid), last_cpu=int(cpu))
                self.threads[thread.tid] = thread
            if pid and int(pid) > 0:
                thread.pid = int(pid)
            thread.name = name.decode(errors="replace").strip()  # an exec changes it
            self._add(thread, _number(time), int(cpu), _number(run_ms) / 1000)

    def _add(self, thread: TracedThread, at: float, cpu: int, run_s: float) -> None:
        self.rows += 1
        self._first, self._last = min(self._first, at), max(self._last, at)
        thread.run_s += run_s
        thread.slices_by_cpu[cpu] += 1
        thread.migrations += cpu != thread.last_cpu
        thread.last_cpu = cpu
        other, before = self._latest.get(thread.pid, (thread, at))
        self._latest[thread.pid] = thread, at
        if other is thread or not 0 <= at - before <= LONGEST_TURN_S:
            return
        pair = min(thread.tid, other.tid), max(thread.tid, other.tid)
        if pair not in self.turns and len(self.turns) < MOST_THREADS:
            self.turns[pair] = Turns()
        if turns := self.turns.get(pair):
            turns.count += 1
            turns.apart += cpu != other.last_cpu
            turns.seconds += at - before
            turns.run_s += run_s
