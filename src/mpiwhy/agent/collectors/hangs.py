"""Whether a process only waits in MPI, and since when. In doubt, it is getting on."""

from collections.abc import Container

from msgspec.structs import replace

from mpiwhy.agent.collectors.sched import ThreadTracker
from mpiwhy.agent.probe_memory import LaneState, RankRecord
from mpiwhy.linux import procfs, system_calls
from mpiwhy.linux.address_space import AddressSpace
from mpiwhy.probe.calls import CALLS
from mpiwhy.recording.records import Process, Row, Status, Waiting

BUSY = 0.01  # of a CPU, wanted by a thread outside MPI
SPINNING = 0.5
TIGHT_POLL_US = 1  # of CPU time outside MPI, for each poll
NAPPING_POLL_US = 300  # waking up costs more
TOO_SOON_S = 0.25  # in less, a loop that naps or queues for a CPU may not poll at all
FROZEN_S = 10.0  # a longer pause between looks: the agent was suspended, and the job with it
_BLOCKING = ("wait", "init", "finalize")
A_POLL = "a loop of MPI_Test or MPI_Iprobe"


def _only_polls(first: Row, before: Row, now: Row) -> bool:
    """`first` is from when its calls last advanced; few looks would tell little."""
    polls, run_us = now.empty_polls - before.empty_polls, now.run_us - before.run_us
    between_ms, inside_ms = now.polling_ms - first.polling_ms, now.waiting_ms - first.waiting_ms
    outside = between_ms / (between_ms + inside_ms) if inside_ms else 1.0
    naps = now.yields - before.yields >= polls / 2 and run_us < NAPPING_POLL_US * polls
    return polls > 0 and (run_us * outside < TIGHT_POLL_US * polls or naps)


class Progress:
    def __init__(self, process: Process, record: RankRecord, status: Status) -> None:
        self.tid = process.id[0]  # of the thread that waits
        self._was_stopped = False
        self._pid = process.id[0]
        self._record = record
        self._status = status
        self._at = 0.0
        self._deeds: object = None
        self._moved: list[list[bytes]] = []
        self._rows: dict[ThreadTracker, Row] = {}
        self._first_rows: dict[ThreadTracker, Row] = {}

    def _deeds_so_far(self, probed: list[ThreadTracker]) -> object:
        tally = self._record.tally()
        calls = sum(lane.row.calls for lane in probed)
        return calls, len(self._status.moments), tally.fences, tally.connects

    def _awaits_a_thread(self, lane: ThreadTracker, state: LaneState | None) -> bool:
        if call := system_calls.blocked_in(self._pid, lane.tid):
            return call.name == "futex"
        # Reading that can be forbidden, and before Linux 5.16 this one often says only 0.
        channel = procfs.read(f"/proc/{self._pid}/task/{lane.tid}/wchan")
        if channel in (b"", b"0"):
            return not system_calls.is_readable(self._pid) and not (state and state.resting)
        return b"futex" in channel

    def _waiter(
        self, elapsed_us: float, states: dict[ThreadTracker, LaneState], lanes: list[ThreadTracker]
    ) -> LaneState | None:
        """A thread that waits in MPI, if no other one works."""
        waiter = None
        for lane in lanes:
            now, before, state = lane.row, self._rows.get(lane, Row()), states.get(lane)
            kind = CALLS[state.call].kind if state else "none"
            demand = (now.run_us + now.queue_us - before.run_us - before.queue_us) / elapsed_us
            matters = lane.tid and (now.calls or lane is lanes[0])
            # A call on a file that spins and moves no data waits for the other ranks.
            if (
                kind in _BLOCKING
                or (kind == "file" and demand > SPINNING)
                or (state and _only_polls(self._first_rows.get(lane, now), before, now))
            ):
                waiter = waiter or state
            elif kind != "none" or demand > BUSY:
                return None
            elif matters and not self._awaits_a_thread(lane, state):
                return None  # it sleeps or reads, and will be back
        return waiter

    def look(
        self,
        at: float,
        state: str,
        probed: list[ThreadTracker],
        lanes: list[ThreadTracker],
        helpers: Container[ThreadTracker],
    ) -> None:
        status, elapsed_s = self._status, at - self._at
        deeds, status.call = self._deeds_so_far(probed), CALLS[self._record.doing(0)[0]].name
        status.is_stopped = state in "Tt" and self._was_stopped  # a stack is taken in a moment
        self._was_stopped, status.has_joined = state in "Tt", bool(self._record.tally().has_joined)
        is_still = deeds == self._deeds and state not in "TZ" and elapsed_s < FROZEN_S
        if is_still and status.waiting and elapsed_s < TOO_SOON_S:
            return
        self._at, self._deeds, waiter = at, deeds, None
        if is_still and "init_entered" in status.moments:
            states = {lane: self._record.lane(index) for index, lane in enumerate(probed)}
            own = [lane for lane in lanes if lane not in helpers]
            waiter = self._waiter(elapsed_s * 1e6, states, own)
        # Rows are copied only once the calls stand still, as there may be a thousand.
        self._rows = {lane: replace(lane.row) for lane in lanes} if is_still else {}
        self._first_rows = (self._first_rows or self._rows) if is_still else {}
        family = [self._pid, *procfs.descendants(self._pid)] if waiter else []
        moved, self._moved = self._moved, [procfs.bytes_moved(pid) for pid in family]
        if not waiter or (status.waiting and moved != self._moved):
            status.waiting = None
            return
        self.tid = waiter.tid
        if not status.waiting:
            call = CALLS[waiter.call]
            name = call.name if call.kind not in ("poll", "none") else A_POLL
            site = AddressSpace.of_process(self._pid).frame_at(waiter.call_site)
            status.waiting = Waiting(name, at, site)

    def last_look(self, probed: list[ThreadTracker]) -> None:
        status = self._status
        tally = self._record.tally()
        calls = (CALLS[self._record.doing(index)[0]].name for index in range(len(probed)))
        status.call = next(filter(None, calls), A_POLL * self._record.doing(0)[2])
        status.has_joined = bool(tally.has_joined)
        status.call = "MPI_Abort" if tally.has_aborted else status.call
        has_ended_well = "finalize_left" in status.moments
        status.call = "" if has_ended_well and status.call == A_POLL else status.call
        # A signal handler may call exit() in the middle of a call, but a loop can just end.
        was_cut_off = "exited" in status.moments and status.call not in ("", A_POLL)
        if self._deeds_so_far(probed) != self._deeds and not was_cut_off:
            status.waiting = None
        if status.exit_signal is None and status.exit_status is None and tally.exit_status >= 0:
            status.exit_status = tally.exit_status
