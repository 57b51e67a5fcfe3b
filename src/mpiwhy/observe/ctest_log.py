"""Follows the log of a running CTest, which tells its tests nothing of their names."""

import os
import re

from mpiwhy.observe import procfs
from mpiwhy.recording.records import CtestEntry, ProcessId

LONGEST_LINE = 8192
_LOG = re.compile(r".*/Testing/Temporary/LastTest[^/]*\.log(\.tmp\w*)?")
_HEAD = re.compile(rb"\d+/\d+ Test: (.*)\nCommand: (.*)\n?")
_TAIL = re.compile(rb"<end of output>\nTest time = *([0-9]{1,9}(?:\.[0-9]*)?) sec\n")


def open_log(ctest: ProcessId) -> "CtestLog | None":
    """Through its descriptor, since presets and options put the log anywhere."""
    folder = f"/proc/{ctest[0]}/fd"
    for descriptor in procfs.listing(folder):
        try:
            if _LOG.fullmatch(os.readlink(f"{folder}/{descriptor}")):
                return CtestLog(ctest, f"{folder}/{descriptor}")
        except OSError:
            continue
    return None


class CtestLog:
    def __init__(self, ctest: ProcessId, path: str) -> None:
        self._ctest = ctest
        self._file = open(path, "rb")  # noqa: SIM115
        self._read_at = ctest[1]
        self._previous = b""
        self._head: re.Match[bytes] | None = None

    def new_entries(self) -> list[CtestEntry]:
        """CTest writes a test's entry when that has ended."""
        since, self._read_at = self._read_at, procfs.now()
        found = []
        while line := self._file.readline(LONGEST_LINE):
            if not line.endswith(b"\n") and len(line) < LONGEST_LINE:  # the rest is yet to come
                self._file.seek(-len(line), os.SEEK_CUR)
                break
            if line.startswith(b"Command: ") and not self._head:
                self._head = _HEAD.fullmatch(self._previous + line)
            elif line.startswith(b"Test time") and (tail := _TAIL.search(self._previous + line)):
                if self._head:
                    name, command = map(procfs.text, self._head.groups())
                    seconds = float(tail[1])
                    found.append(
                        CtestEntry(self._ctest, name, command, seconds, since, procfs.now())
                    )
                self._head = None
            self._previous = line
        return found

    def close(self) -> None:
        self._file.close()
