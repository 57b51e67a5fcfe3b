"""How a process ended, learnt without being its parent."""

import fcntl
import os
import signal
import struct

from mpiwhy.observe import procfs
from mpiwhy.recording.records import ProcessId, Status

_PIDFD_GET_INFO, _HAS_EXIT = 0xC040FF0B, 8  # from Linux 6.15
_PIDFD_INFO = struct.Struct("=Q52xi")
KILL_TAKES_S = 10.0  # to free the memory of a large process


def _wait_status(process: ProcessId, pidfd: int | None) -> int | None:
    raw = procfs.read(f"/proc/{process[0]}/stat")
    if (stat := procfs.parse_stat(raw)) and stat.id == process and stat.state == "Z":
        return int(raw.rpartition(b") ")[2].split()[49])
    try:
        asked = _PIDFD_INFO.pack(_HAS_EXIT, 0)
        known, status = _PIDFD_INFO.unpack(fcntl.ioctl(pidfd or -1, _PIDFD_GET_INFO, asked))
    except (OSError, ValueError):
        return None
    return int(status) if known & _HAS_EXIT else None


def _kills_for_memory() -> int:
    count = procfs.read("/proc/vmstat").partition(b"\noom_kill ")[2].split(None, 1)
    return int(count[0]) if count else 0


class Endings:
    def __init__(self) -> None:
        self._kills = _kills_for_memory()
        self._unclaimed: list[float] = []  # when the kernel was seen to have killed for memory

    def count_kills(self) -> None:
        kills, at = _kills_for_memory(), procfs.now()
        self._unclaimed = [each for each in self._unclaimed if at < each + KILL_TAKES_S]
        self._unclaimed += [at] * (kills - self._kills)
        self._kills = kills

    def note(self, status: Status, process: ProcessId, pidfd: int | None) -> None:
        ended = _wait_status(process, pidfd)
        if ended is not None and os.WIFEXITED(ended):
            status.exit_status = os.WEXITSTATUS(ended)
            return
        status.exit_signal = None if ended is None else os.WTERMSIG(ended)
        if status.exit_signal in (None, signal.SIGKILL) and "exited" not in status.moments:
            self.count_kills()
            status.out_of_memory = bool(self._unclaimed and self._unclaimed.pop())
