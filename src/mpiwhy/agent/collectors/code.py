"""In which of its own code a rank computes, from the kernel's samples of one thread.

That needs no signal, and does not stop the thread. Where the kernel refuses it, nothing is counted.
"""

from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from typing import Literal

from mpiwhy import debug
from mpiwhy.agent.collectors.base import Collector, Context
from mpiwhy.agent.timing.record import speaking_timer
from mpiwhy.agent.timing.timers import Timer
from mpiwhy.agent.tracked_process import TrackedProcess
from mpiwhy.libraries import mpi, stack_patterns, thread_pools
from mpiwhy.linux.perf_events import Sampling, time_of
from mpiwhy.linux.unwinding import SAMPLED_REGISTERS, from_sample, unwind
from mpiwhy.phases import Timestamp
from mpiwhy.recording.records import Frame, Sample

EARLIEST_S = 0.05  # in the run phase
SHORTEST_PERIOD_S, LONGEST_PERIOD_S, PERIOD_SHARE = 0.0093, 0.15, 0.03  # the last is of its age
MOST_SAMPLES_PER_S = 2000  # of a node
STACK_BYTES, ROOM_FOR = 768, 32
MOST_FRAMES = 7  # from a function of the system to the program's own
MOST_ADDRESSES = 2000
SOON_NS = 150_000  # after a gap, the call in which it waits has begun
WITNESSES = 8  # other ranks, of which it is asked whether they waited meanwhile


@lru_cache(maxsize=512)
def _owner(path: str) -> Literal["program", "probe", "mpi", "system"]:
    if stack_patterns.is_probe(path):
        return "probe"
    if mpi.is_part_of_mpi(path):
        return "mpi"
    is_system = stack_patterns.is_mpi_or_system(Frame("", path)) or "vdso" in path
    return "system" if is_system or thread_pools.is_only_overhead(path) else "program"


def _waits_at(timer: Timer, at_ns: int) -> bool:
    return bisect_right(timer.long_calls, at_ns) % 2 == 1


def _lateness_by_itself(timer: Timer) -> Callable[[int], float]:
    """For a rank that is alone on its node: it was early if a gap ended in a long call. Those gaps
    count against the others, so that what it does in every gap cancels out."""
    gaps = timer.long_gaps
    was_early = [_waits_at(timer, end + SOON_NS) for end in gaps[1::2]]
    early_weight = was_early.count(False) / max(was_early.count(True), 1)

    def lateness(at_ns: int) -> float:
        gap, is_inside = divmod(bisect_right(gaps, at_ns), 2)
        return (-early_weight if was_early[gap] else 1.0) if is_inside else 0.0

    return lateness


def _own_address(process: TrackedProcess, sample: bytes) -> int | None:
    """Where the program's own code is, or has called a library from. None inside a timed call."""
    space, snapshot = process.listed_space(), from_sample(sample)

    def owner_at(address: int) -> str:
        return _owner(mapping.path) if (mapping := space.mapping_at(address - 1)) else "probe"

    # Programs read MPI's clock as they work, which the system's library does for the most part.
    if owner_at(snapshot.address) == "mpi":
        return None
    ends = ("program", "probe")
    *_, last = unwind(snapshot, space, most=MOST_FRAMES, is_last=lambda at: owner_at(at) in ends)
    return last if owner_at(last) == "program" else None


class CodeCollector(Collector):
    what = "the code in which the ranks compute"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._samplings: dict[TrackedProcess, tuple[Sampling, int, float]] = {}  # thread, period
        self._is_allowed = context.takes_stacks

    def _take(self, process: TrackedProcess, own: Timer | None, others: list[Timer]) -> None:
        sampling, _, period_s = self._samplings[process]
        period_us = int(period_s * 1e6)
        by_itself = _lateness_by_itself(own) if own and not others else None
        for sample in sampling.take():
            at_ns = time_of(sample)
            address = None if own and _waits_at(own, at_ns) else _own_address(process, sample)
            if address and (address in process.code_us or len(process.code_us) < MOST_ADDRESSES):
                waiting = sum(_waits_at(timer, at_ns) for timer in others) / max(len(others), 1)
                lateness = by_itself(at_ns) if by_itself else waiting
                process.code_us[address] += period_us
                process.late_code_us[address] += int(period_us * lateness)

    def _timers(self) -> dict[TrackedProcess, Timer]:
        running = (p for p in self.table.processes.values() if p.has_reached(Timestamp.INIT_LEFT))
        return {p: t for p in running if (t := speaking_timer(p))}

    def _take_all(self, timers: dict[TrackedProcess, Timer]) -> None:
        spread = list(timers.values())[:: max(1, len(timers) // WITNESSES)]
        for process in self._samplings:
            own = timers.get(process)
            self._take(process, own, [timer for timer in spread if timer is not own])

    def _stop(self, process: TrackedProcess) -> None:
        if process in self._samplings:
            self._samplings.pop(process)[0].close()

    def _keep_sampling(self, process: TrackedProcess, timer: Timer, wanted_s: float) -> None:
        slot = process.probed[timer.totals.slot]
        _, tid, period_s = self._samplings.get(process, (None, 0, 0.0))
        # Sampling adds to the cost of each switch, so it spares threads that switch often.
        if not process.is_running or not slot.tid or slot.switches_very_often:
            self._stop(process)
        elif tid != slot.tid or wanted_s >= 2 * period_s:
            try:
                new = Sampling(
                    slot.tid, int(wanted_s * 1e9), SAMPLED_REGISTERS, STACK_BYTES, ROOM_FOR
                )
            except OSError as error:
                debug.note(f"thread {slot.tid} cannot be sampled: {error}")
                self._is_allowed = not isinstance(error, PermissionError) or bool(self._samplings)
                return
            self._stop(process)
            self._samplings[process] = new, slot.tid, wanted_s

    def after_sample(self, sample: Sample) -> None:
        if not self._is_allowed:
            return
        timers = self._timers()
        self._take_all(timers)
        for process, timer in timers.items():
            age_s = sample.at - process.status.moments[Timestamp.INIT_LEFT]
            if age_s >= EARLIEST_S:
                period_s = max(SHORTEST_PERIOD_S, min(PERIOD_SHARE * age_s, LONGEST_PERIOD_S))
                self._keep_sampling(process, timer, max(period_s, len(timers) / MOST_SAMPLES_PER_S))

    def on_last_read(self, process: TrackedProcess, at: float) -> None:
        if process in self._samplings:
            others = [p for p in self._samplings if p is not process][:WITNESSES]
            self._take(
                process, speaking_timer(process), [*filter(None, map(speaking_timer, others))]
            )
            self._stop(process)
