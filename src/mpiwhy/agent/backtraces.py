"""Takes the stacks of threads, with source lines from addr2line and Python frames from pystack."""

import os
import re
import sys
from typing import NamedTuple

from msgspec.structs import replace

from mpiwhy.agent.probe_memory import SlotState
from mpiwhy.libraries import stack_patterns
from mpiwhy.linux import procfs, snapshots, tools
from mpiwhy.linux.address_space import openable, root_of
from mpiwhy.linux.unwinding import MOST_FRAMES
from mpiwhy.recording.records import Frame
from mpiwhy.recording.store import is_another_user

PATIENCE_S = 20.0
_FORBIDDEN = "the kernel does not let mpiwhy inspect a running thread (kernel.perf_event_paranoid)"
_PYTHON_FRAME = re.compile(r'\(Python\) File "(.*)", line (\d+), in (.+)')
_SOURCE = re.compile(r"[^?].*?:[1-9]\d*")
_Frames = tuple[Frame, ...]
_Lines = list[tuple[str, str]]  # a function and its source line, then those that it is inlined in


class Stack(NamedTuple):
    native: _Frames = ()
    python: _Frames = ()
    obstacle: str = ""


def parse_addr2line(text: str) -> dict[int, _Lines]:
    """The output of `addr2line -a -f -i`, by address."""
    _, *parts = re.split(r"(?m)^0x([0-9a-f]+)\n", text)
    found = {}
    for address, block in zip(parts[::2], parts[1::2], strict=True):
        lines = block.split("\n")
        pairs = zip(lines[::2], map(_SOURCE.match, lines[1::2]), strict=False)
        found[int(address, 16)] = [
            (f.strip("?"), source[0] if source else "") for f, source in pairs
        ]
    return found


def parse_pystack(text: str, tid: int) -> _Frames:
    threads = text.split("Traceback for thread ")
    own = next((thread for thread in threads if thread.startswith(f"{tid} ")), "")
    frames = _PYTHON_FRAME.findall(own)[::-1][:MOST_FRAMES]
    return tuple(Frame(name, "", f"{file}:{line}") for file, line, name in frames)


def _run_tool(pid: int, name: str, *arguments: str) -> str | None:
    """The one that the process would find. None if it is not installed."""
    theirs = procfs.environ(pid)
    if is_another_user(procfs.owner(pid)):  # their paths must not choose what root runs
        theirs = dict(os.environ)
    path = os.pathsep.join([os.path.dirname(sys.executable), theirs.get("PATH", ""), os.defpath])
    path = os.pathsep.join(filter(os.path.isabs, path.split(os.pathsep)))
    # No more than this, so that no tool fetches debug files or loads the probe.
    env = {"LC_ALL": "C.UTF-8", "LD_LIBRARY_PATH": theirs.get("LD_LIBRARY_PATH", "")}
    tool = tools.find(name, path)
    return tool and (tools.output_of([tool, *arguments], env, PATIENCE_S) or "")


class StackTaker:
    """For one round of snapshots, in which the ranks mostly show the same frames."""

    def __init__(self, is_hung: bool) -> None:
        self._is_hung = is_hung
        self._lines: dict[Frame, _Lines] = {}
        self._lacks_addr2line = False

    def _with_lines(self, pid: int, frames: _Frames) -> _Frames:
        own = {
            frame for frame in frames if frame.file and not stack_patterns.is_library_code(frame)
        }
        new = own - self._lines.keys()
        for file in {frame.file for frame in new}:
            wanted = {frame.offset - 1: frame for frame in new if frame.file == file}
            arguments = ["-a", "-f", "-i", "-C", "-e", openable(root_of(pid), file)]
            text = _run_tool(pid, "addr2line", *arguments, *map(hex, wanted))
            self._lacks_addr2line |= text is None
            found = parse_addr2line(text or "")
            self._lines |= {frame: found.get(address, []) for address, frame in wanted.items()}
        # With no line, addr2line gives the nearest name, which in a stripped file is another's.
        return tuple(
            replace(frame, function=function, source=source) if source or frame.function else frame
            for frame in frames
            for function, source in self._lines.get(frame) or [(frame.function, "")]
        )

    def take(self, pid: int, tid: int, slot: SlotState | None) -> Stack:
        """`slot` is that thread's. Only a job that hangs may have a thread stopped for a moment."""
        found = snapshots.stacks_of([(pid, tid)], 1, self._is_hung)[pid, tid]
        native = found[0] if found else ()
        if not native and self._is_hung and slot and slot.call:
            native = snapshots.stack_above_call(pid, slot.call_site, slot.call_stack)
        obstacles = [] if native else [_FORBIDDEN]
        native, python = self._with_lines(pid, native), ""
        obstacles += ["install binutils to see source lines"] if self._lacks_addr2line else []
        names = map(os.path.basename, procfs.code_files(pid))
        if self._is_hung and any("python" in name for name in names):
            text = _run_tool(pid, "pystack", "--no-color", "remote", "--no-block", str(pid))
            obstacles += ["install pystack to see Python's functions"] if text is None else []
            python = text or ""
        return Stack(native, parse_pystack(python, tid), "; ".join(obstacles))
