"""Decides which processes are worth a closer look, and takes it beside the sampling."""

import threading
from collections import deque
from collections.abc import Callable
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from mpiwhy import debug
from mpiwhy.agent.probe_memory import LaneState
from mpiwhy.agent.process_table import ProcessTable
from mpiwhy.agent.tracked_process import TrackedProcess
from mpiwhy.launchers.identity import identify
from mpiwhy.linux import procfs, sock_diag
from mpiwhy.recording.records import Examination, Look, ProcessId

if TYPE_CHECKING:
    from mpiwhy.agent.collectors.stacks import Stack
    from mpiwhy.agent.examination import Subject

LONG_S = 1.0  # in Init or Finalize, or before the first rank
QUEUEING = 0.6
STACKS_FOR_S = 6.0  # the rest of a node's ranks are known by their call and its site
STACKS = "stacks"


class _Target(NamedTuple):
    look: Look
    tid: int
    lane: LaneState | None = None


def _unanswered(held: list[sock_diag.Socket]) -> list[str]:
    return sorted({f"{s.address}:{s.port}" for s in held if s.state == sock_diag.SYN_SENT})[:8]


def _entered(watched: TrackedProcess) -> float | None:
    """When it entered the Init or Finalize that it is in."""
    moments = watched.status.moments
    phases = [p for p in ("init", "finalize") if f"{p}_left" not in moments]
    return next(filter(None, (moments.get(f"{phase}_entered") for phase in phases)), None)


class Looks:
    def __init__(
        self, census: ProcessTable, emit: Callable[[Struct], object], takes_stacks: bool
    ) -> None:
        self.at_idle_launchers: list[Look] = []
        self._census = census
        self._emit = emit
        self._takes_stacks = takes_stacks
        self._is_asked = False
        self._thread: threading.Thread | None = None
        self._taken: deque[tuple[Look, Stack | None]] = deque()
        self._examined: deque[Examination] = deque()
        self._turn_asked = self._turn_done = 0
        self._looked_at = 0.0
        self._launchers: dict[ProcessId, Look] = {}

    def at_waiting_ranks(self) -> None:
        """Any thread may ask; the looks follow the next sample."""
        self._is_asked = True

    def for_doubts(self, turn: int) -> None:
        """The same, for an examination of the ranks that wait."""
        self._turn_asked = turn

    @property
    def wants_attention(self) -> bool:
        is_busy = self._thread is not None and self._thread.is_alive()
        is_asked = self._is_asked or self._turn_asked > self._turn_done
        return bool(self._taken or self._examined) or (is_asked and not is_busy)

    def attend(self, at: float) -> None:
        while self._taken:
            look, stack = self._taken.popleft()
            if stack:
                number = self._census.traces.number
                look.native = number(stack.native) if stack.native else None
                look.python = number(stack.python) if stack.python else None
                look.obstacle = stack.obstacle
            self._emit(look)
        while self._examined:
            self._emit(self._examined.popleft())
        if not (self._thread and self._thread.is_alive()):
            self._begin_next(at)
        self._check_launchers(at)

    def _beside_the_sampling(self, work: Callable[[], None]) -> None:
        def isolated_work() -> None:
            with self._census.isolated(STACKS):
                work()

        self._thread = threading.Thread(target=isolated_work, daemon=True)
        self._thread.start()

    def _begin_next(self, at: float) -> None:
        if (turn := self._turn_asked) > self._turn_done and not self._is_asked:
            self._turn_done, subjects = turn, self._subjects()
            self._beside_the_sampling(lambda: self._examine(subjects, turn))
            return
        thorough, self._is_asked = self._is_asked, False
        targets = self._waiting_ranks(at) if thorough else self._slow_process(at)
        if targets:
            self._looked_at = at
            self._beside_the_sampling(lambda: self._take(targets, thorough))

    def _take(self, targets: list[_Target], is_hung: bool) -> None:
        from mpiwhy.agent.collectors.stacks import StackTaker  # its imports are slow

        deadline, taker = procfs.now() + STACKS_FOR_S, StackTaker(is_hung)
        taken = []
        for look, tid, lane in targets:
            wanted = self._takes_stacks and procfs.now() < deadline and procfs.stat_of(look.id)
            taken.append((look, taker.take(look.id[0], tid, lane) if wanted else None))
        debug.note(f"took {sum(bool(stack) for _, stack in taken)} stacks")
        self._taken.extend(taken)

    def _subjects(self) -> list["Subject"]:
        from mpiwhy.agent.examination import Subject

        return [
            Subject(each.process.id, waiting.call, each.calls_in_flight(), each.helper_threads())
            for each in self._census.watched.values()
            if (waiting := each.status.waiting)
        ]

    def _examine(self, subjects: list["Subject"], turn: int) -> None:
        from mpiwhy.agent.examination import examine

        doubts = examine(subjects, may_stop=self._takes_stacks)
        debug.note(
            f"examined {len(doubts)} processes; doubts: {set(doubts.values()) - {''} or 'none'}"
        )
        self._examined.extend(Examination(each, turn, doubt) for each, doubt in doubts.items())

    def _check_launchers(self, at: float) -> None:
        """The daemons of other nodes call back over TCP before they start a rank."""
        self._launchers = {
            each: self._launchers.get(each) or Look(each, 0.0)
            for each in self._census.launchers_without_ranks()
            if at - each[1] > LONG_S
        }
        doubtful = [look for look in self._launchers.values() if not look.is_connected]
        found = sock_diag.tcp_sockets() if doubtful else None
        self.at_idle_launchers = []
        for before in doubtful if found is not None else ():
            pid = before.id[0]
            below, inherited = procfs.descendants(pid), procfs.environ(pid)
            everyone = sock_diag.held_by([pid, *below], found or [])
            look = Look(before.id, at, unanswered=_unanswered(everyone))
            look.is_connected = any(
                each.state == sock_diag.ESTABLISHED for each in sock_diag.held_by([pid], everyone)
            ) or any(identify(procfs.environ(each), inherited) for each in below)
            if (look.is_connected, look.unanswered) != (before.is_connected, before.unanswered):
                self._emit(look)
            self._launchers[look.id] = look
            self.at_idle_launchers += [] if look.is_connected else [look]

    def _slow_process(self, at: float) -> list[_Target]:
        """One at a time, ever more rarely, and only where no wrapped call explains the wait."""
        if not self._takes_stacks or at < self._looked_at + LONG_S:
            return []
        candidates = [(look.id[1], look.id, look.id[0]) for look in self.at_idle_launchers]
        inside = [(t, each) for each in self._census.watched.values() if (t := _entered(each))]
        if inside:
            entered, watched = max(inside, key=lambda pair: pair[0])
            record, progress = watched.record, watched.progress
            if record and progress and at - entered > LONG_S and watched.queue_share < QUEUEING:
                is_explained = record.doing(0)[1] or not all(w.total_ns for w in record.waits())
                candidates += [] if is_explained else [(entered, watched.process.id, progress.tid)]
        due = [c for c in candidates if at - self._looked_at > (at - c[0]) / 4]
        return [_Target(Look(process, at), tid) for _, process, tid in due[:1]]

    def _waiting_ranks(self, at: float) -> list[_Target]:
        """The first of each kind comes before the second of any, and rare kinds first."""
        pending = [
            each for each in sock_diag.tcp_sockets() or () if each.state == sock_diag.SYN_SENT
        ]
        kinds: dict[object, list[_Target]] = {}
        for watched in self._census.watched.values():
            if (waiting := watched.status.waiting) and watched.progress:
                unanswered = _unanswered(sock_diag.held_by([watched.pid], pending))
                look, tid = (
                    Look(watched.process.id, at, unanswered=unanswered),
                    watched.progress.tid,
                )
                target = _Target(look, tid, watched.lane_of(tid))
                kinds.setdefault((waiting.call, waiting.site), []).append(target)
        rounds = zip_longest(*sorted(kinds.values(), key=len))
        launchers = [_Target(Look(look.id, at), look.id[0]) for look in self.at_idle_launchers]
        return launchers + [target for each in rounds for target in each if target]
