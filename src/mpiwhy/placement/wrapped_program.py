"""Finds the program behind the tools, containers and scripts that run it."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mpiwhy.launchers import containers, prefix_commands, programs
from mpiwhy.libraries import mpi
from mpiwhy.placement.wrapper_scripts import Read, code_of

# Profilers, debuggers and managers of environments. None of them moves a rank unasked.
_TOOLS = """
    advisor aps compute-sanitizer conda heaptrack hpcrun mamba micromamba ncu nsys nvprof pixi
    rocprof rocprofv2 rocprofv3 tau_exec unitrace uv vtune
"""
_MOST_WORDS = 64  # of a tool's own, before the program


class Files(NamedTuple):
    """Each gives None for a file that it cannot read."""

    libraries: Callable[[str], list[str] | None]
    script: Read


def is_container(name: str) -> bool:
    return containers.runtime_of([name, "exec"]) is not None


def runs_the_rest(name: str) -> bool:
    """Its own libraries then say nothing about the rank's threads."""
    is_listed = os.path.basename(name) in _TOOLS.split() or is_container(name)
    return is_listed or programs.runs_other_programs(name) or name.endswith(".sh")


def next_command(words: Sequence[str], files: Files) -> int | None:
    """Where the command stands that the first word runs. Behind an unknown program, only one that
    links MPI or starts workers counts."""
    is_known = runs_the_rest(words[0]) or code_of(words, files.script) is not None
    if not is_known and (
        programs.is_python(words[0]) or mpi.library_among(files.libraries(words[0]) or [])
    ):
        return None
    for at, word in enumerate(words[1:_MOST_WORDS], 1):
        if programs.starts_workers(word, words[at:]):
            return at
        is_named = runs_the_rest(word) or programs.is_python(word) or programs.by_command([word])
        if is_known and (is_named or os.path.basename(word) in prefix_commands.GRAMMARS):
            return at
        if not word.startswith("-") and mpi.library_among(files.libraries(word) or []):
            return at
    return None
