"""What mpiwhy asks of the agents of other nodes, as lines of a file in the recording."""

import os

from mpiwhy.recording.store import open_in, remove_from

STACKS, EXAMINE, STOP = b"look\n", b"examine\n", b"stop\n"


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


def read(directory: str, run_id: str) -> bytes:
    """All the requests so far."""
    try:
        path = os.path.join(directory, _name(run_id))
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            is_ours = os.fstat(file.fileno()).st_uid == os.geteuid()
            return file.read(1 << 16) if is_ours else b""
    except OSError:
        return b""
