"""Appends records to a node's file, and keeps them in memory once the disk refuses."""

import os

from msgspec import Struct

from mpiwhy.recording import framing
from mpiwhy.recording.records import Node

MAX_UNSAVED_BYTES = 32 << 20


class Writer:
    def __init__(self, directory: str, node: Node) -> None:
        name = f"{node.run_id}.{node.host.replace('/', '_')}.{os.getpid()}{framing.SUFFIX}"
        self.path = os.path.join(directory, name)
        self.failure: OSError | None = None
        self._descriptor: int | None = None
        self._saved = 0
        self._unsaved = bytearray(framing.file_head() + framing.frame(node))
        try:
            os.makedirs(directory, mode=0o700, exist_ok=True)
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        except OSError as error:
            self.failure = error

    def add(self, record: Struct) -> None:
        if len(self._unsaved) < MAX_UNSAVED_BYTES:
            self._unsaved += framing.frame(record)

    def flush(self) -> None:
        try:
            while self._unsaved and self._descriptor is not None and not self.failure:
                written = os.write(self._descriptor, self._unsaved)
                self._saved += written
                del self._unsaved[:written]
        except OSError as error:
            self.failure = error

    def contents(self) -> bytes:
        """All that was added, even if the file was removed or could not be written."""
        saved = b"" if self._descriptor is None else os.pread(self._descriptor, self._saved, 0)
        return saved + self._unsaved
