"""Places in the ranks' code. Each is stored once for a node: at first by its file and offset, and
again with its function and line once those have been looked up."""

import os
import threading
from collections import deque
from contextlib import suppress

from mpiwhy.agent.recorder import Recorder
from mpiwhy.agent.timing.timers import script_line
from mpiwhy.agent.tracked_process import TrackedProcess
from mpiwhy.linux.address_space import openable
from mpiwhy.linux.eh_frame import function_at
from mpiwhy.probe import layout
from mpiwhy.recording.records import CallSite, Frame, Trace

BLOCK_BYTES = 256  # samples of one function that lie this close count as one place
MOST_OPEN_FILES = 64
_File = tuple[str, int, float]  # its path, inode and time, since a suite may build it anew
_Unnamed = dict[_File, tuple[int, dict[int, int]]]  # a descriptor; by offset, the stack's number


class Places:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._sites: dict[tuple[str, int | None, int], int] = {}
        self._traces: dict[tuple[_File, int], int] = {}
        self._blocks: dict[tuple[_File, int, int], int] = {}
        self._first_of_block: list[tuple[_File, int, str]] = []
        # A container's files, and a test's, can be gone before they are read. So they stay open.
        self._unnamed: _Unnamed = {}
        self._large: list[tuple[_File, int, dict[int, int]]] = []
        self._named: deque[Trace] = deque()
        self._thread: threading.Thread | None = None

    def _locate(self, process: TrackedProcess, address: int) -> tuple[_File, int, str] | None:
        if not (mapping := process.listed_space().mapping_at(address - 1)):
            return None
        path = openable(process.root, mapping.path)
        if not os.path.isabs(path) and "/" in path:  # loaded by a relative name
            path = os.path.join(process.root + process.directory, path)
        if path not in process.files_seen:
            process.files_seen[path] = (mapping.path, 0, 0.0)
            with suppress(OSError):
                status = os.stat(path)
                process.files_seen[path] = (mapping.path, status.st_ino, status.st_mtime)
        return process.files_seen[path], address - mapping.base, path

    def _trace(self, file: _File, offset: int, path: str) -> int:
        if (file, offset) not in self._traces:
            number = self._recorder.add_new_stack((Frame("", file[0], "", offset),))
            self._traces[file, offset] = number
            with suppress(OSError):
                if file not in self._unnamed:
                    self._unnamed[file] = os.open(path, os.O_RDONLY), {}
                self._unnamed[file][1][offset] = number
        return self._traces[file, offset]

    def site(self, process: TrackedProcess, call: str, place: int, flags: int) -> int:
        """Its number. `place` is a return address, the number of a script's line, or 0."""
        trace = None
        if place > layout.MAX_SCRIPT_LINES:
            located = self._locate(process, place)
            trace = self._trace(*located) if located else None
        elif place and process.memory:
            trace = self._recorder.add_stack((script_line(process.memory, place),))
        if (call, trace, flags) not in self._sites:
            number = self._sites[call, trace, flags] = len(self._sites)
            self._recorder.add(CallSite(number, call, trace, flags))
        return self._sites[call, trace, flags]

    def block(self, process: TrackedProcess, address: int) -> int | None:
        """The first address that is seen of a block stands for it."""
        if not (located := self._locate(process, address)):
            return None
        file, offset, path = located
        start = function_at(path, offset - 1)
        key = file, start, (offset - start) // BLOCK_BYTES
        if key not in self._blocks:
            self._blocks[key] = len(self._first_of_block)
            self._first_of_block.append(located)
        return self._blocks[key]

    def trace_of(self, block: int) -> int:
        return self._trace(*self._first_of_block[block])

    @property
    def holds_many_files(self) -> bool:
        return len(self._unnamed) >= MOST_OPEN_FILES

    def _look_up(self, files: _Unnamed, patience_s: float, is_thorough: bool) -> None:
        from mpiwhy.linux.source_lines import frames_at, is_large

        wanted = {descriptor: (file[0], list(found)) for file, (descriptor, found) in files.items()}
        answers = frames_at(wanted, patience_s, is_thorough)
        for file, (descriptor, numbers) in files.items():
            named = answers.get(descriptor, {})
            self._named.extend(Trace(numbers[offset], frames) for offset, frames in named.items())
            if is_large(descriptor) and not is_thorough and len(self._large) < MOST_OPEN_FILES:
                self._large.append((file, descriptor, numbers))
            else:
                os.close(descriptor)

    def begin_naming(self, patience_s: float) -> None:
        """Beside the sampling. Large files give only functions, as lines would take much memory."""
        if self._unnamed and not (self._thread and self._thread.is_alive()):
            files, self._unnamed = self._unnamed, {}
            work = self._recorder.isolated("the names of functions")(self._look_up)
            self._thread = threading.Thread(
                target=work, args=(files, patience_s, False), daemon=True
            )
            self._thread.start()

    def store_names(self) -> None:
        while self._named:
            self._recorder.add(self._named.popleft())

    def finish(self, patience_s: float, is_thorough: bool) -> None:
        """If it `is_thorough`, large files give their lines too."""
        if self._thread:
            self._thread.join()
        for file, descriptor, numbers in self._large if is_thorough else ():
            self._unnamed.setdefault(file, (descriptor, {}))[1].update(numbers)
        if self._unnamed:
            self._look_up(self._unnamed, patience_s, is_thorough)
        self.store_names()
