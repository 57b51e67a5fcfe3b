"""The socket on which ranks hand their records to the agent. It has no file and no port."""

import _socket as socket  # `socket` is slow to import, and this opens before the job starts
import os
import struct

_CREDENTIALS, _DESCRIPTOR = struct.Struct("3i"), struct.Struct("i")
Connection = socket.socket


def open_doorway(run_id: str) -> Connection:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    listener.bind(f"\0mpiwhy-{run_id}")
    listener.listen(4096)
    listener.setblocking(False)
    return listener


def accept(listener: Connection) -> list[tuple[Connection, int]]:
    """The waiting callers that are this user's, each with its pid as this process sees it."""
    callers: list[tuple[Connection, int]] = []
    while True:
        try:
            connection = socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
        except BlockingIOError:
            return callers
        credentials = connection.getsockopt(
            socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
        )
        pid, uid, _ = _CREDENTIALS.unpack(credentials)
        if os.geteuid() in (uid, 0):
            callers.append((connection, pid))
        else:
            connection.close()


def receive_descriptor(connection: Connection) -> int | None:
    try:
        flags = socket.MSG_DONTWAIT | socket.MSG_CMSG_CLOEXEC
        _, controls, _, _ = connection.recvmsg(1, socket.CMSG_LEN(_DESCRIPTOR.size), flags)
    except OSError:
        return None
    finally:
        connection.close()
    return int(_DESCRIPTOR.unpack(controls[0][2])[0]) if controls else None
