"""Appends records to a node's file, and keeps them in memory once the disk refuses."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from mpiwhy.recording.format import FRAME_HEAD, file_head, frame
from mpiwhy.recording.records import Node
from mpiwhy.recording.secrets import Secrets
from mpiwhy.recording.store import LATEST_SUFFIX, SUFFIX, open_in, own_file_name, remove_from

MAX_UNSAVED_BYTES = 32 << 20


class Writer:
    def __init__(self, directory: str, node: Node) -> None:
        name = own_file_name(node.run_id, node.host, SUFFIX)
        self.path = os.path.join(directory, name)
        self._directory, self._latest_name = directory, name + LATEST_SUFFIX
        self.node = node
        self.owner = os.geteuid()  # as this file system shows it
        self.listener: Callable[[Struct], None] | None = None  # hears of every record
        self.secrets = Secrets(os.environ)
        self._heartbeat = b""
        self._lock = threading.Lock()  # the watchdog reads while the agent writes
        self._latest: int | None = None
        self.failure: OSError | None = None
        self._descriptor: int | None = None
        self._saved = 0
        self._unsaved = bytearray(file_head() + frame(node))
        try:
            self._descriptor = open_in(directory, name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o700)
            self.owner = os.fstat(self._descriptor).st_uid
        except OSError as error:
            self.failure = error

    def add(self, record: Struct) -> int:
        """Returns its size."""
        record = self.secrets.masked(record)
        data = frame(record)
        if self.listener:
            self.listener(record)
        with self._lock:
            if len(self._unsaved) < MAX_UNSAVED_BYTES:
                self._unsaved += data
        return len(data)

    def flush(self) -> None:
        try:
            while self._unsaved and self._descriptor is not None and not self.failure:
                written = os.write(self._descriptor, bytes(self._unsaved))
                with self._lock:
                    self._saved += written
                    del self._unsaved[:written]
        except OSError as error:
            self.failure = error

    def publish(self, records: list[Struct]) -> None:
        """Keeps the newest totals beside the file, for a kill without warning. They are written
        over the last, since creating files is what shared storage is slowest at."""
        frames = b"".join(frame(self.secrets.masked(record)) for record in records)
        self._heartbeat = file_head() + frames + bytes(FRAME_HEAD.size)
        with suppress(OSError):  # the file itself tells whether the disk works
            if self._latest is None and not self.failure:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                self._latest = open_in(self._directory, self._latest_name, flags)
            if self._latest is not None:
                os.pwrite(self._latest, self._heartbeat, 0)

    def share(self) -> None:
        """Lets other nodes see what was written: NFS sends data on when a file is closed."""
        try:
            for descriptor in filter(None, (self._descriptor, self._latest)):
                os.close(os.dup(descriptor))
        except OSError as error:
            self.failure = self.failure or error

    def close(self) -> None:
        self.flush()
        self.share()
        if self._latest is not None and not self.failure:
            remove_from(self._directory, self._latest_name)

    def in_memory(self) -> dict[str, bytes]:
        """Its files by path: all that was added, even if they were removed or not written."""
        with self._lock:
            size, unsaved = self._saved, bytes(self._unsaved)
        saved = b"" if self._descriptor is None else os.pread(self._descriptor, size, 0)
        return {self.path: saved + unsaved, **self.heartbeat_in_memory()}

    def heartbeat_in_memory(self) -> dict[str, bytes]:
        return {self.path + LATEST_SUFFIX: self._heartbeat}
