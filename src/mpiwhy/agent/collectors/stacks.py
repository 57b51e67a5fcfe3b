"""Stacks of processes that take long, and the examination of ranks that seem to hang.

Both are slow, so they run in a thread beside the sampling, which also does their imports.
"""

import threading
from collections import deque
from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple

from mpiwhy import debug
from mpiwhy.agent.collectors.base import Collector, Context
from mpiwhy.agent.collectors.hangs import WaitingProcess, waiting_processes
from mpiwhy.agent.probe_memory import SlotState
from mpiwhy.agent.tracked_process import TrackedProcess
from mpiwhy.launchers.identity import identify
from mpiwhy.linux import procfs, sock_diag
from mpiwhy.phases import Timestamp
from mpiwhy.recording.records import Examination, Frame, Look, ProcessId, Sample

LONG_S = 1.0  # in Init or Finalize, or before the first rank
QUEUEING = 0.6  # of its life: a rank that waited as long for a CPU is slow for that reason
STACKS_FOR_S = 6.0  # the rest of a node's ranks are known by their call and its site
MOST_UNANSWERED = 8


class _Target(NamedTuple):
    record: Look
    tid: int
    slot: SlotState | None = None


def _unanswered(held: list[sock_diag.Socket]) -> list[str]:
    ends = {f"{each.address}:{each.port}" for each in held if each.state == sock_diag.SYN_SENT}
    return sorted(ends)[:MOST_UNANSWERED]


def _entered(process: TrackedProcess) -> float | None:
    """When it entered the Init or Finalize that it is in."""
    for entered, left in (
        (Timestamp.INIT_ENTERED, Timestamp.INIT_LEFT),
        (Timestamp.FINALIZE_ENTERED, Timestamp.FINALIZE_LEFT),
    ):
        if process.has_reached(entered) and not process.has_reached(left):
            return process.status.moments[entered]
    return None


class StackCollector(Collector):
    what = "stacks"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.idle_launchers: list[Look] = []  # to which nothing has connected yet
        self._launchers: dict[ProcessId, Look] = {}
        self._thread: threading.Thread | None = None
        self._is_asked = False
        self._taken: deque[tuple[Look, tuple[Frame, ...], tuple[Frame, ...]]] = deque()
        self._taken_at = 0.0
        self._examined: deque[Examination] = deque()
        self._turn_asked = self._turn_done = 0

    def ask_for_stacks(self) -> None:
        """Of the ranks that wait. Any thread may ask; they are taken after the next sample."""
        self._is_asked = True

    def ask_for_examination(self, turn: int) -> None:
        """Likewise. The answers name the `turn`."""
        self._turn_asked = turn

    @property
    def _is_busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    @property
    def wants_a_sample(self) -> bool:
        is_asked = self._is_asked or self._turn_asked > self._turn_done
        return bool(self._taken or self._examined) or (is_asked and not self._is_busy)

    def on_sample(self, sample: Sample) -> None:
        while self._taken:
            record, native, python = self._taken.popleft()
            record.native = self.recorder.add_stack(native) if native else None
            record.python = self.recorder.add_stack(python) if python else None
            self.recorder.add(record)
        while self._examined:
            self.recorder.add(self._examined.popleft())
        if not self._is_busy:
            self._begin_next(sample.at)
        self._check_launchers(sample.at)

    def _beside_the_sampling(self, work: Callable[[], None]) -> None:
        self._thread = threading.Thread(target=self.recorder.isolated(self.what)(work), daemon=True)
        self._thread.start()

    def _begin_next(self, at: float) -> None:
        if (turn := self._turn_asked) > self._turn_done and not self._is_asked:
            self._turn_done, waiting = turn, waiting_processes(self.table.processes.values())
            self._beside_the_sampling(lambda: self._examine(waiting, turn))
            return
        is_hung, self._is_asked = self._is_asked, False
        if targets := self._waiting_ranks(at) if is_hung else self._slow_process(at):
            self._taken_at = at
            self._beside_the_sampling(lambda: self._take(targets, is_hung))

    def _take(self, targets: list[_Target], is_hung: bool) -> None:
        from mpiwhy.agent.backtraces import Stack, StackTaker

        deadline, taker = procfs.now() + STACKS_FOR_S, StackTaker(is_hung)
        taken = []
        for record, tid, slot in targets:
            may_take = self.context.takes_stacks and procfs.now() < deadline
            is_wanted = may_take and procfs.stat_of(record.id)
            stack = taker.take(record.id[0], tid, slot) if is_wanted else Stack()
            record.obstacle = stack.obstacle
            taken.append((record, stack.native, stack.python))
        debug.note(f"took {sum(bool(native) for _, native, _ in taken)} stacks")
        self._taken.extend(taken)

    def _examine(self, waiting: list[WaitingProcess], turn: int) -> None:
        from mpiwhy.agent.examination import examine

        doubts = examine(waiting, may_stop=self.context.takes_stacks)
        found = set(doubts.values()) - {""}
        debug.note(f"examined {len(doubts)} processes; doubts: {found or 'none'}")
        self._examined.extend(Examination(each, turn, doubt) for each, doubt in doubts.items())

    def _check_launchers(self, at: float) -> None:
        """The daemons of other nodes call back over TCP before they start a rank."""
        self._launchers = {
            each: self._launchers.get(each) or Look(each, 0.0)
            for each in self.table.launchers_without_ranks
            if at - each[1] > LONG_S
        }
        self.idle_launchers = []
        doubtful = [each for each in self._launchers.values() if not each.is_connected]
        if not doubtful or (sockets := sock_diag.tcp_sockets()) is None:
            return
        for before in doubtful:
            pid = before.id[0]
            below, inherited = procfs.descendants(pid), procfs.environ(pid)
            held = sock_diag.held_by([pid, *below], sockets)
            self._launchers[before.id] = now = Look(before.id, at, unanswered=_unanswered(held))
            now.is_connected = any(
                each.state == sock_diag.ESTABLISHED for each in sock_diag.held_by([pid], held)
            ) or any(identify(procfs.environ(each), inherited) for each in below)
            if (now.is_connected, now.unanswered) != (before.is_connected, before.unanswered):
                self.recorder.add(now)
            if not now.is_connected:
                self.idle_launchers.append(now)

    def _slow_process(self, at: float) -> list[_Target]:
        """One at a time, ever more rarely, and only where no wrapped call explains the wait."""
        if not self.context.takes_stacks or at < self._taken_at + LONG_S:
            return []
        candidates = [(each.id[1], each.id, each.id[0]) for each in self.idle_launchers]
        inside = [(t, each) for each in self.table.processes.values() if (t := _entered(each))]
        if inside:
            entered, process = max(inside, key=lambda pair: pair[0])
            memory = process.memory
            if memory and at - entered > LONG_S and process.queue_share < QUEUEING:
                rests = memory.slot(0).resting
                if not rests and all(raw.wait.seconds for raw in memory.waits()):
                    candidates.append((entered, process.id, process.waiting_tid))
        return [
            _Target(Look(process_id, at), tid)
            for since, process_id, tid in candidates
            if at - self._taken_at > (at - since) / 4
        ][:1]

    def _waiting_ranks(self, at: float) -> list[_Target]:
        """The first of each kind comes before the second of any, and rare kinds first."""
        pending = [s for s in sock_diag.tcp_sockets() or () if s.state == sock_diag.SYN_SENT]
        kinds: dict[object, list[_Target]] = {}
        for process in self.table.processes.values():
            if waiting := process.status.waiting:
                unanswered = _unanswered(sock_diag.held_by([process.pid], pending))
                tid, states = process.waiting_tid, process.slot_states()
                state = next((state for slot, state in states.items() if slot.tid == tid), None)
                target = _Target(Look(process.id, at, unanswered=unanswered), tid, state)
                kinds.setdefault((waiting.call, waiting.site), []).append(target)
        rounds = zip_longest(*sorted(kinds.values(), key=len))
        launchers = [_Target(Look(each.id, at), each.id[0]) for each in self.idle_launchers]
        return launchers + [target for each in rounds for target in each if target]
