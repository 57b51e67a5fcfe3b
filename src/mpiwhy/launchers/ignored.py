"""The settings of a launch that have no effect: nothing reads them, or they never reach a rank."""

import re
from collections.abc import Mapping

from mpiwhy.launchers.launch import Launch
from mpiwhy.launchers.openmpi import parameters
from mpiwhy.launchers.registry import launcher_of
from mpiwhy.libraries.base import Ignored
from mpiwhy.schedulers.registry import in_allocation

_MEANT_FOR_RANKS = re.compile(
    r"(OMP|GOMP|KMP|OPENBLAS|MKL|BLIS|KOKKOS|NUMBA|UCX|FI|PSM2|MPIR_CVAR)_"
)


def ignored_settings(
    launch: Launch, variables: Mapping[str, str], texts: Mapping[str, str]
) -> list[Ignored]:
    """Among the variables, and the entries of the parameter files in `texts`, strongest first."""
    entries = parameters.entries_in(texts)
    settings = {name: entry.value for name, entry in entries.items()} | dict(variables)
    found = [
        each if each.name in variables else each._replace(name=entries[each.name].place)
        for each in (*launcher_of(launch).ignored(settings), *launch.mpi.ignored(settings))
    ]
    return [*found, *parameters.misspelt_among(entries, settings)]


def is_meant_for_ranks(name: str) -> bool:
    return bool(_MEANT_FOR_RANKS.match(name))


def left_behind(launch: Launch, env: Mapping[str, str]) -> list[Ignored]:
    """The variables that the ranks of a line would not get."""
    launcher = launcher_of(launch)
    reason = launcher.why_not_forwarded(launch.leaves_node)
    if not reason or in_allocation(env):  # a scheduler passes on the whole environment
        return []
    return [
        Ignored(name, f"it would not reach other nodes, as {reason}", {name: value})
        for name, value in sorted(env.items())
        if is_meant_for_ranks(name) and not launcher.forwards(name)
    ]
