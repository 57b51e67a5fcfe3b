"""Which MPI call a stack is in, where no probe tells."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mpiwhy.libraries.mpi import is_part_of_mpi
from mpiwhy.libraries.stack_patterns import Frame, is_probe

# A program may have a function such as mpi_setup, but the standard reserves this spelling.
_IN_C = re.compile(r"P?MPI_([A-Z][a-z][a-z0-9_]*)")
_IN_THE_LIBRARY = re.compile(r"(?i)(?:hook_)?p?mpi_([a-z][a-z0-9_]*)|ompi_(\w+)_f(?:08)?")
_FORM = re.compile(r"(_f08(ts)?(_large)?|_f|_c)?_*$")


class CallFrames(NamedTuple):
    name: str  # such as "MPI_Recv"; empty if the library's frames do not tell
    caller: int  # where the frames of the code that made the call begin


def _name(frame: Frame) -> str:
    is_mpis = is_part_of_mpi(frame.file) or is_probe(frame.file)
    found = (_IN_THE_LIBRARY if is_mpis else _IN_C).fullmatch(frame.function)
    name = _FORM.sub("", found[found.lastindex or 0].lower(), count=1) if found else ""
    return name and f"MPI_{name.capitalize()}"


def call_in(frames: Sequence[Frame]) -> CallFrames | None:
    """The outermost, since one call may make others. None outside MPI."""
    named = [(at, name) for at, frame in enumerate(frames) if (name := _name(frame))]
    inside = [at for at, frame in enumerate(frames) if is_part_of_mpi(frame.file)]
    if not named:
        return CallFrames("", inside[-1] + 1) if inside else None
    at, name = named[-1]
    return CallFrames(name, max([at, *inside]) + 1)


def is_outside_mpi(frames: Sequence[Frame]) -> bool:
    """False for no stack. The probe also wraps sleeps, so its own frames say nothing."""
    return bool(frames) and not call_in([frame for frame in frames if not is_probe(frame.file)])
