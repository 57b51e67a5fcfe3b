"""One watched process: its threads, and those of its children that have no record of their own."""

import os
import re
from collections import Counter
from collections.abc import Callable, Container

from msgspec import Struct
from msgspec.structs import replace

from mpiwhy.agent.collectors.hangs import Progress
from mpiwhy.agent.collectors.sched import ZERO, ThreadTracker
from mpiwhy.agent.isolation import Isolation
from mpiwhy.agent.probe_memory import Counters, Header, LaneState, RankRecord
from mpiwhy.launchers.forwarding import is_ours
from mpiwhy.libraries import mpi, thread_pools
from mpiwhy.linux import elf, procfs
from mpiwhy.linux.address_space import openable, root_of
from mpiwhy.probe.calls import CALLS
from mpiwhy.probe.layout import MOMENTS, RECORD_BYTES
from mpiwhy.recording.records import Checkpoint, Final, Gap, Lane, Lanes, Process, Row, Status

Seen = tuple[float, Counters]  # when a thread was last read, and its counters then
ALWAYS_PEEKED = 8  # of the lanes beyond, only those that have called MPI
_CHECKPOINTS = [MOMENTS.index(m) for m in ("init_entered", "init_left", "finalize_entered")]
_UNWRAPPED = Gap(
    "the MPI calls of some ranks",
    "the probe could not wrap their MPI library",
    "Build without -pg, and run where a program may change its own libraries' pages.",
)


def _has_no_room_for_a_record(pid: int) -> bool:
    limit = re.search(rb"Max file size +(\d+)", procfs.read(f"/proc/{pid}/limits"))
    return bool(limit and int(limit[1]) < RECORD_BYTES)


def lacks_probe(pid: int, executable: str) -> bool:
    preload = (env := procfs.environ(pid)).get("LD_PRELOAD", "")
    is_lost = (bool(env) and not is_ours(preload)) or _has_no_room_for_a_record(pid)
    return is_lost or elf.is_static(root_of(pid) + executable)


def _sum(a: Counters, b: Counters) -> Counters:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


class _Guest(ThreadTracker):
    """A lane for threads that the probe does not track, reused as they come and go."""

    retired = ZERO

    def leave(self) -> None:
        self.retired = _sum(self.retired, self.live)
        self.follow(0, 0)


class TrackedProcess:
    def __init__(
        self,
        process: Process,
        record: RankRecord | None,
        emit: Callable[[Struct], object],
        isolated: Isolation,
        seen_before: Seen | None,
        joined_at: float = 0.0,
        mount_namespace: str = "",
    ) -> None:
        """What threads did before `joined_at` is not counted."""
        self._joined_at = joined_at
        self.process = process
        self.pid = process.id[0]
        self.record = record
        self.root = root_of(self.pid, mount_namespace)
        self.status = Status(process.number, {})
        self.reaped_cpu_s = 0.0
        self.children: set[int] = set()
        self.progress = Progress(process, record, self.status) if record else None
        self._emit = emit
        self._isolated = isolated
        self._samples = 0
        self._has_mpi = False
        self._helpers: set[ThreadTracker] = set()  # the MPI library's own threads
        self._since, self._already_counted = seen_before or (process.id[1], ZERO)
        self._lanes: list[ThreadTracker] = []
        self._probed: list[ThreadTracker] = []  # in the order of the record's lanes
        self._guests: dict[int, _Guest] = {}
        self._vacant: list[_Guest] = []
        self._loaded: tuple[int, list[str]] = (0, [])
        self._header: Header | None = None
        self._checkpoints_done: set[int] = set()
        self._ms_in_call: Counter[str] = Counter()
        self._peeked_at = procfs.now()
        self._stat = procfs.SmallFile(f"/proc/{self.pid}/stat")

    def rows(self) -> list[Row]:
        return [lane.row for lane in self._lanes]

    def thread_ids(self) -> list[int]:
        """In the order of its rows; 0 between two threads of a lane."""
        return [lane.tid for lane in self._lanes]

    def lane_of(self, tid: int) -> LaneState | None:
        found = (index for index, lane in enumerate(self._probed) if lane.tid == tid)
        return next((self.record.lane(index) for index in found if self.record), None)

    def calls_in_flight(self) -> dict[int, int]:
        """By thread."""
        lanes = (self.record.lane(index) for index in range(len(self._probed)) if self.record)
        return {lane.tid: lane.call for lane in lanes if lane.call}

    def helper_threads(self) -> set[int]:
        return {lane.tid for lane in self._helpers}

    @property
    def is_running(self) -> bool:
        """As opposed to starting or ending MPI."""
        moments = self.status.moments
        return "init_left" in moments and "finalize_entered" not in moments

    @property
    def queue_share(self) -> float:
        """Of its main thread's life."""
        queue_us = self._lanes[0].row.queue_us if self._lanes else 0
        return queue_us / 1e6 / max(procfs.now() - self._since, 0.01)

    def peek(self, at: float) -> None:
        """Looks at what each thread is doing, and credits it with the time since the last look."""
        if not self.record:
            return
        self.catch_up()
        elapsed_ms = round((at - self._peeked_at) * 1000)
        self._peeked_at = at
        doing, has_yielded_in = self.record.doing, self.record.has_yielded_in
        for index, lane in enumerate(self._probed):
            row = lane.row
            if index > ALWAYS_PEEKED and not (row.calls or row.empty_polls):
                continue
            call, resting, polling = doing(index)
            row.watched_ms += elapsed_ms
            if call and not resting:
                self._ms_in_call[CALLS[call].name] += elapsed_ms
            if resting:
                row.resting_ms += elapsed_ms
            elif not call:
                row.polling_ms += elapsed_ms * polling
            elif (kind := CALLS[call].kind) in ("wait", "poll"):
                row.waiting_ms += elapsed_ms
                # A loop of polls may do its own yielding between them.
                if not (has_yielded_in(call) or (kind == "poll" and has_yielded_in(0))):
                    row.unyielding_ms += elapsed_ms

    def catch_up(self) -> None:
        """Records the threads and the phases that are new."""
        if not (record := self.record) or (header := record.header()) == self._header:
            return
        self._header = header
        new = [self._declare(record, i) for i in range(len(self._probed), header.lanes_used)]
        if new:
            self._emit(Lanes(self.process.number, new))
        for moment in _CHECKPOINTS:
            if header.at_ns[moment] and moment not in self._checkpoints_done:
                self._checkpoints_done.add(moment)
                self._checkpoint(record, moment, header.at_ns[moment] / 1e9)
        status = self.status
        moments = {name: ns / 1e9 for name, ns in zip(MOMENTS, header.at_ns, strict=True) if ns}
        status.library_path, status.library_version = record.library()
        status.world_rank = header.world_rank if header.world_rank >= 0 else None
        status.world_size = header.world_size if header.world_size >= 0 else None
        status.yields_when_idle = {0: False, 1: True}.get(header.yields_when_idle)
        status.threads_untracked = header.threads_untracked
        if moments != status.moments:
            status.moments = moments
            self._emit(self.current_status())

    def current_status(self) -> Status:
        return replace(self.status, ms_in_call=dict(self._ms_in_call))

    def _declare(self, record: RankRecord, index: int) -> Lane:
        state = record.lane(index)
        born = state.born_ns / 1e9 if index else self._since
        tracker = ThreadTracker(born, ZERO if index else self._already_counted)
        self._probed.append(tracker)
        self._lanes.append(tracker)
        origin = record.origin(state.origin)
        if not origin:
            return Lane(born, "", "", "", main=not index)
        library = origin[0] or self.process.executable
        symbol = elf.symbol_at(openable(self.root, library), origin[1])
        if thread_pools.pool_of(library, symbol) in (thread_pools.MPI, *thread_pools.SERVICES):
            self._helpers.add(tracker)
        return Lane(
            born, "", library, symbol, False, thread_pools.client_among(library, self._libraries)
        )

    def _libraries(self, pid: int = 0) -> list[str]:
        pid = pid or self.pid
        if pid != self._loaded[0]:  # once, as a pool may have hundreds of threads
            self._loaded = pid, procfs.code_files(pid)
        return self._loaded[1]

    def _checkpoint(self, record: RankRecord, moment: int, at: float) -> None:
        rows = {id(lane): lane.row for lane in self._lanes}
        for index, lane in enumerate(self._probed):
            run_us, queue_us, slices = lane.in_own_terms(record.mark(index, moment))
            cpus = record.marked_cpus(index) or lane.row.cpus
            row = replace(lane.row, run_us=run_us, queue_us=queue_us, slices=slices, cpus=cpus)
            rows[id(lane)] = row
        self._emit(Checkpoint(self.process.number, at, list(rows.values())))

    def sample(self, at: float, watched_pids: Container[int]) -> bool:
        """Reads /proc. False once the process has gone."""
        stat = procfs.parse_stat(self._stat.read())
        if not stat or stat.id != self.process.id or (stat.state == "Z" and stat.threads <= 1):
            return False
        self.reaped_cpu_s = stat.children_cpu_s
        if self.record:
            self._sample_probed(self.record, at)
            self._note_if_unprobed(self.pid)
            self._look_for_mpi(self.record)
        self._sample_guests(at, stat.threads, watched_pids)
        if self.progress:
            with self._isolated("hangs"):
                self.progress.look(at, stat.state, self._probed, self._lanes, self._helpers)
        queueing = [lane for lane in self._lanes if lane.queues_with_long_slices]
        # With one thread and a probe, the record tells spinning from work.
        if queueing and (not self.record or sum(t.row.run_us > 20_000 for t in self._lanes) > 1):
            with self._isolated("whether threads work or spin"):
                for lane in queueing:
                    lane.sample_code()
        return True

    def _sample_probed(self, record: RankRecord, at: float) -> None:
        for index, lane in enumerate(self._probed):
            state = record.lane(index)
            if state.tid != lane.tid:
                lane.follow(self.pid, state.tid)
                lane.row.cpus = record.marked_cpus(index) or lane.row.cpus
            if lane.read(at) or not state.tid:
                lane.reach(_sum(state.retired, lane.live))
            lane.row.calls, lane.row.empty_polls, lane.row.yields = state.counts

    def _note_if_unprobed(self, pid: int) -> None:
        if "init_entered" in self.status.moments:
            return
        program = procfs.executable(pid)
        if self.status.unprobed_program or program == self.process.executable:
            return
        if lacks_probe(pid, program):
            self.status.unprobed_program = program
            self._emit(self.current_status())

    def _look_for_mpi(self, record: RankRecord) -> None:
        """Ever more rarely, for a library that the probe did not hear of or could not wrap."""
        self._samples += 1
        if self._samples.bit_count() == 1 and not record.header().has_wrapped_mpi:
            library = mpi.library_among(procfs.code_files(self.pid))
            is_same = procfs.executable(self.pid) == self.process.executable
            self._has_mpi |= (
                is_same and bool(library) and elf.mentions(self.root + library, "PMPI_Init")
            )

    def _untracked_threads(self, thread_count: int, watched_pids: Container[int]) -> dict[int, int]:
        """By thread id, the process of each."""
        tracked = {lane.tid for lane in self._probed} - {0}
        own = procfs.threads(self.pid) if thread_count > len(tracked) else []
        threads = {tid: self.pid for tid in own if tid not in tracked}
        pending = procfs.children(self.pid, [self.pid])
        known, self.children = self.children, set()
        while pending:
            if (child := pending.pop()) not in watched_pids:
                self.children.add(child)
                if child in known:  # by now it has had time to exec
                    self._note_if_unprobed(child)
                tids = procfs.threads(child)
                threads.update(dict.fromkeys(tids, child))
                pending += procfs.children(child, tids)
        return threads

    def _sample_guests(self, at: float, thread_count: int, watched_pids: Container[int]) -> None:
        threads = self._untracked_threads(thread_count, watched_pids)
        for tid in self._guests.keys() - threads.keys():
            self.release(tid)
        for tid, pid in threads.items():
            guest = self._guests.get(tid) or self._admit(pid, tid)
            if guest and guest.read(at):
                guest.reach(_sum(guest.retired, guest.live))

    def _admit(self, pid: int, tid: int) -> _Guest | None:
        if self._vacant:
            guest = self._vacant.pop()
        elif stat := procfs.thread_stat(pid, tid):
            is_self = tid == self.pid
            born = self._since if is_self else stat.started
            counted = self._already_counted if is_self else ZERO
            if born < self._joined_at:
                born, counted = procfs.now(), procfs.schedstat(pid, tid)
            guest = _Guest(born, counted)
            self._lanes.append(guest)
            program = "" if pid == self.pid else os.path.basename(procfs.executable(pid))
            origin = "" if tid == pid else thread_pools.likely_origin(self._libraries(pid))
            lane = Lane(born, program or stat.name, origin, "", is_self, in_child=pid != self.pid)
            if tid == pid and not self.record and not self.status.library_path:
                self.status.library_path = mpi.library_among(self._libraries(pid))
            self._emit(Lanes(self.process.number, [lane]))
        else:
            return None
        guest.follow(pid, tid)
        self._guests[tid] = guest
        return guest

    def release(self, tid: int) -> Seen | None:
        """Stops counting a thread that has ended, or that has a record of its own from now on."""
        if guest := self._guests.pop(tid, None):
            seen = guest.read_at, guest.live
            guest.leave()
            self._vacant.append(guest)
            return seen
        return None

    def finish(self, at: float) -> Seen | None:
        """Writes the last totals. Returns what was counted of the main thread, for an exec."""
        if self.record:
            self.catch_up()
            at = self.status.moments.get("exited", at)
            self._take_last_marks(self.record)
            has_exited = "exited" in self.status.moments  # so it was not still loading, or replaced
            if self._has_mpi and has_exited and not self.record.header().has_wrapped_mpi:
                self._emit(_UNWRAPPED)
            if self.progress:
                with self._isolated("hangs"):
                    self.progress.last_look(self._probed)
            self.record.close()
        main = self._probed[0] if self._probed else self._guests.get(self.pid)
        seen = (main.read_at, main.live) if main and main.live != ZERO else None
        for lane in self._lanes:
            lane.follow(0, 0)
        self._stat.close()
        self._emit(self.current_status())
        self._emit(Final(self.process.number, at, self.rows()))
        return seen

    def _take_last_marks(self, record: RankRecord) -> None:
        for index, lane in enumerate(self._probed):
            state = record.lane(index)
            lane.reach(max(state.retired, *(record.mark(index, m) for m in range(len(MOMENTS)))))
            lane.row.calls, lane.row.empty_polls, lane.row.yields = state.counts
            lane.row.cpus = lane.row.cpus or record.marked_cpus(index)
