"""Debuggers, tracers and emulators under which a job is slow because its user chose so."""

import os
import re
from itertools import takewhile

from mpiwhy.analysis.delays import Delay, Place
from mpiwhy.model.run import Job, Run

_TOOL = re.compile(
    r"valgrind(\.bin)?|\w+-(amd64|arm64|x86|ppc64le)-linux|[sl]trace|(cuda-)?gdb|gdbserver"
    r"|compute-sanitizer|cuda-memcheck|pinbin|sde64|drrun|drmemory|qemu-(?!system)[\w-]+"
)
_WAITS = (Place.SLEEP, Place.LOOKUP, Place.CHILD)  # these take as long without the tool


def _in_front_of(words: list[str], program: list[str]) -> list[str]:
    if not program or program[0] not in words:
        return []
    return list(takewhile(lambda word: word != program[0], words))


def _runs_under_a_tool(run: Run, job: Job) -> bool:
    """Valgrind shows a program its own name, so it is known by what came before."""
    names = set(job.launch.programs)
    for rank in job.ranks:
        names.update(ancestor.executable for ancestor in rank.mpi_process.ancestors)
        names.update(each.status.unprobed_program or "" for each in (rank, rank.outermost))
    names.update(_in_front_of(run.command, job.ranks[0].process.argv))
    return any(_TOOL.fullmatch(os.path.basename(name)) for name in names)


def without_those_of_tools(run: Run, delays: list[Delay]) -> list[Delay]:
    slowed = {job for job in {delay.job for delay in delays} if _runs_under_a_tool(run, job)}
    return [delay for delay in delays if delay.job not in slowed or delay.place in _WAITS]
