"""How a process ended, learnt without being its parent."""

import fcntl
import os
import signal
import struct

from mpiwhy.agent.collectors.memory_kills import MemoryKills
from mpiwhy.linux import procfs
from mpiwhy.recording.records import ProcessId, Status

_PIDFD_GET_INFO, _HAS_EXIT = 0xC040FF0B, 8  # from Linux 6.15
_PIDFD_INFO = struct.Struct("=Q52xi")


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


class Endings:
    def __init__(self) -> None:
        self._kills = MemoryKills(procfs.read_text("/proc/self/mountinfo"))

    def enter(self, process: ProcessId, membership: str) -> None:
        """`membership` is the text of its /proc/PID/cgroup."""
        self._kills.watch(process, membership)

    def count_kills(self) -> None:
        self._kills.count()

    def note(self, status: Status, process: ProcessId, pidfd: int | None) -> None:
        ended = _wait_status(process, pidfd)
        if ended is not None and os.WIFEXITED(ended):
            status.exit_status = os.WEXITSTATUS(ended)
        else:
            status.exit_signal = None if ended is None else os.WTERMSIG(ended)
            if status.exit_signal in (None, signal.SIGKILL) and "exited" not in status.moments:
                status.out_of_memory = self._kills.claim(process)
        self._kills.forget(process)
