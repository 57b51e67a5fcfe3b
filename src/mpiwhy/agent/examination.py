"""Whether anything could still release ranks that wait. --stop-on-hang needs the answer to be no.

Each check returns a doubt, which completes the sentence "rank 3 ...", or nothing. Whatever cannot
be seen is a doubt too.
"""

import re
import signal
import time
from collections.abc import Iterator
from typing import NamedTuple

from mpiwhy.agent.collectors.hangs import A_POLL, WaitingProcess
from mpiwhy.agent.collectors.spin import has_spin_hint_near
from mpiwhy.agent.discovery import is_launcher_or_daemon, processes_of, run_id_in
from mpiwhy.launchers.forwarding import is_ours
from mpiwhy.libraries import stack_patterns
from mpiwhy.libraries.mpi import is_part_of_mpi
from mpiwhy.linux import procfs, snapshots, sock_diag, system_calls
from mpiwhy.linux.address_space import openable, root_of
from mpiwhy.linux.system_calls import SystemCall
from mpiwhy.probe.calls import JOINING, Call
from mpiwhy.recording.records import Frame, ProcessId
from mpiwhy.recording.records.matching import POLLS

WINDOW_S = 0.4
SETTLING_S = 0.1  # in which a loop that only polls has touched all the memory that it ever will
STREAMING_KIB = 3 << 10  # more than one huge page
POLLING_KIB = 32 << 10  # of all that such a loop touches
NAPS_IN_A_WINDOW = 4  # a thread that wakes less often sleeps, rather than polls
SAMPLES, MORE_SAMPLES = 8, 80
LAUNCHER_BUSY_S = 0.05
_FUTEX_IS_PRIVATE = 128
_OF_TIMERS = (signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF)
_OF_PROGRAMS = (signal.SIGUSR1, signal.SIGUSR2, *range(signal.SIGRTMIN, signal.SIGRTMAX + 1))
_WRITABLE_MAPPING = re.compile(rb"(?m)^[0-9a-f]+-[0-9a-f]+ rw(?s:.*?)\nReferenced: +(\d+)")


def _catches(pid: int, signals: tuple[int, ...]) -> bool:
    caught = procfs.status_field(pid, pid, b"SigCgt")
    return any(procfs.has_signal(caught, number) for number in signals)


def may_have_a_timer(pid: int) -> bool:
    return _catches(pid, _OF_TIMERS) or bool(procfs.read(f"/proc/{pid}/timers"))


def threads_outside_mpi(process: WaitingProcess) -> set[int]:
    return set(procfs.threads(process.pid)) - process.calls.keys() - process.helpers


def _times_blocked(pid: int) -> dict[int, int]:
    name = b"voluntary_ctxt_switches"
    return {tid: int(procfs.status_field(pid, tid, name) or 0) for tid in procfs.threads(pid)}


def _about_the_process(process: WaitingProcess) -> Iterator[str]:
    pid = process.pid
    if process.waits_in == A_POLL:
        yield POLLS
    if process.waits_in in JOINING:
        yield f"is in {process.waits_in}, where it waits for another job that may still answer"
    for child in filter(None, map(procfs.stat, procfs.children(pid))):
        is_plumbing = child.name.startswith("mpiwhy-") or is_launcher_or_daemon(child.pid)
        if child.state != "Z" and not is_plumbing:
            yield f"has a live child, `{child.name}`"
    if may_have_a_timer(pid):
        yield "may have set a timer"
    if not system_calls.is_readable(pid):
        yield "cannot be examined, as the kernel hides its system calls"
    yield from about_threads_outside_mpi(process)


def _is_shared(pid: int, address: int) -> bool:
    lines = re.findall(rb"(?m)^([0-9a-f]+)-([0-9a-f]+) ...s", procfs.read(f"/proc/{pid}/maps"))
    return any(int(start, 16) <= address < int(end, 16) for start, end in lines)


def _only_its_process_can_wake(pid: int, call: SystemCall | None) -> bool:
    if not call or call.name != "futex" or call.has_time_limit:
        return bool(call and call.awaits_only_a_signal)
    return bool(call.arguments[1] & _FUTEX_IS_PRIVATE) or not _is_shared(pid, call.arguments[0])


def about_threads_outside_mpi(process: WaitingProcess) -> Iterator[str]:
    for tid in threads_outside_mpi(process):
        call = system_calls.blocked_in(process.pid, tid)
        if not call:
            yield "has a thread that runs outside MPI"
        elif call.has_time_limit:
            yield "has a thread in a timed sleep"
        elif call.name == "sigtimedwait":  # for a timer, perhaps, which needs no handler then
            yield "has a thread that waits for a signal"
        elif not _only_its_process_can_wake(process.pid, call):
            yield "has a thread that waits for something outside MPI"


def _acts_by_itself(stat: procfs.Stat) -> bool:
    """Of a process that is no part of an MPI job. One that only passes output on does not."""
    if stat.name.startswith("mpiwhy") or is_launcher_or_daemon(stat.pid):
        return False
    if any(is_part_of_mpi(path) and not is_ours(path) for path in procfs.code_files(stat.pid)):
        return False
    call = system_calls.blocked_in(stat.pid, stat.pid)
    return stat.state == "R" or bool(call and call.has_time_limit)


def about_senders_of_signals(waiting: list[WaitingProcess]) -> dict[ProcessId, str]:
    """A handler can wake a thread that waits outside MPI, which can then send the message."""
    for process in waiting:
        if threads_outside_mpi(process) and _catches(process.pid, _OF_PROGRAMS):
            others = (stat for stat, _ in processes_of(run_id_in(procfs.environ(process.pid))))
            sender = next(filter(_acts_by_itself, others), None)
            return {process.id: f"may get a signal from `{sender.name}`"} if sender else {}
    return {}


def _touched_kib(pid: int) -> int:
    return sum(map(int, _WRITABLE_MAPPING.findall(procfs.read(f"/proc/{pid}/smaps"))))


def _forget_touched(pid: int) -> bool:
    """Clears the kernel's marks on the pages that were used, as its own reclaim does in turn."""
    try:
        with open(f"/proc/{pid}/clear_refs", "w") as file:
            file.write("1")
    except OSError:
        return False
    return True


class _Work(NamedTuple):
    cpu_s: float = 0.0
    user_s: float = 0.0
    moved: tuple[bytes, ...] = ()


def _launchers_work(pid: int) -> _Work:
    parent = (own := procfs.stat(pid)) and procfs.stat(own.parent)
    if not parent or not is_launcher_or_daemon(parent.pid):
        return _Work()
    return _Work(parent.cpu_s, parent.user_s, tuple(procfs.bytes_moved(parent.pid)))


def _has_worked(before: _Work, after: _Work) -> bool:
    """Hydra's proxy spins in system calls on the socket of a lost rank. That is no work."""
    cpu_s, user_s = after.cpu_s - before.cpu_s, after.user_s - before.user_s
    return cpu_s > LAUNCHER_BUSY_S and (user_s > cpu_s / 2 or after.moved != before.moved)


class _Activity(NamedTuple):
    touched_kib: int
    sent_bytes: int
    launcher: _Work
    times_blocked: dict[int, int]


def _activity(waiting: list[WaitingProcess]) -> list[_Activity]:
    connections, found = sock_diag.tcp_sockets() or [], []
    for pid in (process.pid for process in waiting):
        sent = sum(each.size for each in sock_diag.held_by([pid], connections))
        found.append(_Activity(_touched_kib(pid), sent, _launchers_work(pid), _times_blocked(pid)))
    return found


def _about_activity(process: WaitingProcess, before: _Activity, after: _Activity) -> Iterator[str]:
    if after.touched_kib > min(before.touched_kib + STREAMING_KIB, POLLING_KIB):
        yield f"is working through memory inside {process.waits_in}"
    if after.sent_bytes != before.sent_bytes:
        yield f"is moving data over the network inside {process.waits_in}"
    if _has_worked(before.launcher, after.launcher):
        yield "has a launcher that is still at work"
    for tid in after.times_blocked.keys() - process.helpers:
        wakes = after.times_blocked[tid] - before.times_blocked.get(tid, -1)
        if tid in process.calls:
            yield from _about_a_blocked_call(process.pid, tid, process.calls[tid], wakes)
        elif wakes:
            yield "has a thread that runs outside MPI"


def _about_a_blocked_call(pid: int, tid: int, call: Call, wakes: int) -> Iterator[str]:
    stat, blocked = procfs.thread_stat(pid, tid), system_calls.blocked_in(pid, tid)
    if stat and stat.state not in "RS":
        yield f"is stopped, or waits for a disk, inside {call.name}"
    # In other calls a library polls with a limit only in order to poll again.
    limit_matters = blocked and (blocked.is_sleep or call.kind in ("init", "finalize"))
    if blocked and limit_matters and blocked.has_time_limit and wakes < NAPS_IN_A_WINDOW:
        yield f"is in a timed sleep inside {call.name}"


def _shows_a_wait(pid: int, frames: tuple[Frame, ...]) -> bool:
    if stack_patterns.is_polling(frames):
        return True
    return any(has_spin_hint_near(openable(root_of(pid), f.file), f.offset) for f in frames[:1])


def _about_the_code(
    process: WaitingProcess, tid: int, stacks: list[tuple[Frame, ...]]
) -> str | None:
    """None if these stacks do not tell yet."""
    name = process.calls[tid].name
    blocked = system_calls.blocked_in(process.pid, tid)
    if _only_its_process_can_wake(process.pid, blocked):
        return ""
    inside = [frames[: stack_patterns.outside_call(frames, name) or None] for frames in stacks]
    if not all(stack_patterns.is_mpi_or_system(frame) for frames in inside for frame in frames):
        return f"runs code that is not MPI's inside {name}, such as a callback"
    if sum(map(stack_patterns.is_copying, inside)) > len(inside) / 4:
        return f"is copying data inside {name}"
    return "" if blocked or any(_shows_a_wait(process.pid, each) for each in inside) else None


def _about_code_inside_mpi(waiting: list[WaitingProcess], may_stop: bool) -> dict[ProcessId, str]:
    doubts: dict[ProcessId, str] = {}
    untold = {(each.pid, tid): each for each in waiting for tid in each.calls}
    for count in (SAMPLES, MORE_SAMPLES):
        stacks = snapshots.stacks_of(list(untold), count, may_stop)
        for thread, process in list(untold.items()):
            if (doubt := _about_the_code(process, thread[1], stacks[thread])) is not None:
                doubts[process.id] = doubts.get(process.id) or doubt
                del untold[thread]
    for thread, process in untold.items():
        seen = "seems to compute" if stacks[thread] else "could not be examined"
        doubts[process.id] = f"{seen} inside {process.calls[thread[1]].name}"
    return doubts


def examine(waiting: list[WaitingProcess], may_stop: bool) -> dict[ProcessId, str]:
    """The doubt about each, or an empty text. `may_stop` is for threads that only spin."""
    doubts = {each.id: next(_about_the_process(each), "") for each in waiting}
    if not any(doubts.values()):
        doubts |= about_senders_of_signals(waiting)
    if any(doubts.values()):  # one is enough, and the rest costs more
        return doubts
    if unmarked := [each for each in waiting if not _forget_touched(each.pid)]:
        return doubts | {unmarked[0].id: "cannot be examined, as the kernel hides its memory"}
    time.sleep(SETTLING_S)
    before = _activity(waiting)
    time.sleep(WINDOW_S)
    changes = zip(waiting, before, _activity(waiting), strict=True)
    doubts = {each[0].id: next(_about_activity(*each), "") for each in changes}
    return doubts if any(doubts.values()) else doubts | _about_code_inside_mpi(waiting, may_stop)
