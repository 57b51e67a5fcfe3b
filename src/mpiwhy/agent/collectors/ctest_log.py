"""Follows the log of a running CTest, which tells its tests nothing of their names."""

import os
import re

from mpiwhy.agent.collectors import ctest_files
from mpiwhy.linux import procfs
from mpiwhy.recording.records import CtestEntry, Named, ProcessId

LONGEST_LINE = 8192
LONG_TEST_S = 1.0  # a suite of shorter tests is spared the reading of its definitions
_LOG = re.compile(r"(.*)/Testing/Temporary/LastTest[^/]*\.log(\.tmp\w*)?")
_HEAD = re.compile(rb"\d+/\d+ Test: (.*)\nCommand: (.*)\n?")
_TAIL = re.compile(rb"<end of output>\nTest time = *([0-9]{1,9}(?:\.[0-9]*)?) sec\n")


def open_log(ctest: ProcessId) -> "CtestLog | None":
    """Through its descriptor, since presets and options put the log anywhere."""
    folder = f"/proc/{ctest[0]}/fd"
    for descriptor in procfs.listing(folder):
        try:
            if log := _LOG.fullmatch(os.readlink(f"{folder}/{descriptor}")):
                return CtestLog(ctest, f"{folder}/{descriptor}", log[1])
        except OSError:
            continue
    return None


class CtestLog:
    def __init__(self, ctest: ProcessId, path: str, build: str) -> None:
        self._ctest = ctest
        self._build = build
        self._defined: list[tuple[str, ctest_files.Words]] | None = None
        self._ended: set[str] = set()
        self._looked_up: set[ProcessId] = set()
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
                    self._ended.add(name)
                    found.append(
                        CtestEntry(self._ctest, name, command, seconds, since, procfs.now())
                    )
                self._head = None
            self._previous = line
        return found

    def long_tests(self) -> list[Named]:
        """Those that still run, each once: one that hangs will never be logged."""
        pid, found = self._ctest[0], []
        for test in filter(None, map(procfs.stat, procfs.children(pid, [pid]))):
            if test.id not in self._looked_up and procfs.now() - test.started > LONG_TEST_S:
                self._looked_up.add(test.id)
                if self._defined is None:
                    self._defined = ctest_files.read_tests(self._build)
                argv = procfs.arguments(test.pid)
                if name := ctest_files.name_of(argv, self._defined, self._ended):
                    found.append(Named(test.id, name, is_inferred=True))
        return found

    def close(self) -> None:
        self._file.close()
