"""What mpiwhy asks of the agents of other nodes, as lines of a file in the recording."""

import os
from collections.abc import Iterable

from mpiwhy.agent.collectors.stacks import StackCollector
from mpiwhy.agent.stop import GRACE_S, kill_what_is_left
from mpiwhy.linux import procfs
from mpiwhy.recording.opening import open_in, remove_from

STACKS, EXAMINE, STOP = b"look\n", b"examine\n", b"stop\n"
POLL_S = 1.0


def _name(run_id: str) -> str:
    return f"{run_id}.orders"


def send(directory: str, run_id: str, request: bytes) -> None:
    """An empty one only makes the file, so that NFS does not remember it as missing."""
    try:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
        with open(open_in(directory, _name(run_id), flags), "ab") as file:
            if os.fstat(file.fileno()).st_nlink == 1:  # else it is some other file of ours
                file.write(request)
    except OSError:
        pass  # then the other nodes cannot write their files either


def remove(directory: str, run_id: str) -> None:
    remove_from(directory, _name(run_id))


class Reader:
    def __init__(self, directory: str, run_id: str) -> None:
        self._path = os.path.join(directory, _name(run_id))
        self._run_id = run_id
        self._stack_requests = 0
        self._read_at = procfs.now()
        self._stop_at: float | None = None

    def _read(self) -> bytes:
        try:
            with open(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                is_ours = os.fstat(file.fileno()).st_uid == os.geteuid()
                return file.read(1 << 16) if is_ours else b""
        except OSError:
            return b""

    def carry_out(self, stacks: StackCollector, ranks: Iterable[int]) -> None:
        if (at := procfs.now()) < self._read_at + POLL_S:
            return
        self._read_at, requests = at, self._read()
        if requests.count(STACKS) > self._stack_requests:
            self._stack_requests = requests.count(STACKS)
            stacks.ask_for_stacks()
        stacks.ask_for_examination(requests.count(EXAMINE))
        if STOP in requests:
            self._stop_at = self._stop_at or at + GRACE_S  # the launcher has the first turn
            if at >= self._stop_at:
                kill_what_is_left(self._run_id, list(ranks))

    def carry_out_last(self) -> None:
        """When the ranks have gone."""
        if STOP in self._read():
            kill_what_is_left(self._run_id)
