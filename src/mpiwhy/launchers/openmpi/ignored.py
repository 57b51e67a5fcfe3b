"""Settings that a version accepts in silence and does not act on. Each was tried on a real job."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mpiwhy.launchers.files import sources
from mpiwhy.launchers.launch import Launch
from mpiwhy.launchers.openmpi.launcher import OpenMpi
from mpiwhy.launchers.openmpi.parameter_file import as_variable as as_variable
from mpiwhy.launchers.openmpi.parameter_values import mended_switch
from mpiwhy.launchers.rewrite import launcher_of
from mpiwhy.libraries import mpi

_MAPPING, _BINDING = "rmaps_default_mapping_policy", "hwloc_default_binding_policy"
# Open MPI 4's parameter, and PRRTE's in Open MPI 5.
_RENAMED = {
    "hwloc_base_binding_policy": _BINDING,
    "rmaps_base_mapping_policy": _MAPPING,
    "rmaps_base_oversubscribe": _MAPPING,
    "hwloc_base_cpu_list": "hwloc_default_cpu_list",
    "hwloc_base_cpu_set": "hwloc_default_cpu_list",
    "orte_fork_agent": "odls_base_exec_agent",
}
_CH3_YIELD = "MPIR_CVAR_POLLS_BEFORE_YIELD"
_MEANT_FOR_RANKS = re.compile(
    r"(OMP|GOMP|KMP|OPENBLAS|MKL|BLIS|KOKKOS|NUMBA|UCX|FI|PSM2|MPIR_CVAR)_"
)
_OFF = ("0", "false", "no", "")


class Ignored(NamedTuple):
    name: str
    reason: str
    instead: dict[str, str]  # variables that do what was meant


def _translated(old: str, value: str, settings: Mapping[str, str]) -> dict[str, str]:
    if old == "rmaps_base_oversubscribe":
        mapping = settings.get("OMPI_MCA_rmaps_base_mapping_policy", "")
        value = "" if value.lower() in _OFF else f"{mapping}:oversubscribe"
    return {f"PRTE_MCA_{_RENAMED[old]}": value} if value else {}


def _open_mpi(launcher: OpenMpi, settings: Mapping[str, str]) -> Iterator[Ignored]:
    version = launcher.launch.launcher
    # Those who set the name of each version mean to serve both.
    for old, new in sorted(_RENAMED.items()):
        old_name, new_name = f"OMPI_MCA_{old}", f"PRTE_MCA_{new}"
        if old_name not in settings and new_name not in settings:
            continue
        serves_both = new_name in settings and any(
            f"OMPI_MCA_{o}" in settings for o, n in _RENAMED.items() if n == new
        )
        if serves_both:
            continue
        if launcher.uses_prrte and old_name in settings:
            if instead := _translated(old, settings[old_name], settings):
                yield Ignored(
                    old_name, f"{version} no longer reads this parameter of version 4", instead
                )
        elif (
            not launcher.uses_prrte
            and new_name in settings
            and old not in ("rmaps_base_oversubscribe", "hwloc_base_cpu_set")
        ):
            value = settings[new_name]
            instead = {old_name: value} if not value.startswith(":") else {old_name: f"slot{value}"}
            yield Ignored(new_name, f"{version} has no PRRTE, which came with version 5", instead)


def _rejected_switches(settings: Mapping[str, str]) -> Iterator[Ignored]:
    for name, value in settings.items():
        project, _, parameter = name.partition("_MCA_")
        if project == "OMPI" and (meant := mended_switch(parameter, value)) is not None:
            reason = "Open MPI takes only a number, or a word such as `true` in small letters"
            yield Ignored(name, reason, {name: meant} if meant else {})


def ignored_among(launch: Launch, settings: Mapping[str, str]) -> list[Ignored]:
    launcher = launcher_of(launch)
    found = list(_open_mpi(launcher, settings)) if isinstance(launcher, OpenMpi) else []
    library, switch = launch.library, mpi.yield_switch(launch.library)
    if library and library.name == "openmpi":
        found += _rejected_switches(settings)
    is_stock_mpich = library and library.name == "mpich" and library.release >= (4, 0)
    if (
        is_stock_mpich
        and _CH3_YIELD in settings
        and not (switch and switch.keys() <= settings.keys())
    ):
        found.append(
            Ignored(
                _CH3_YIELD, f"only the ch3 device reads it, not the default of {library}", switch
            )
        )
    return found


class Entry(NamedTuple):
    """Of a parameter file."""

    key: str
    value: str
    place: str


def entries_in(texts: Sequence[tuple[str, str]]) -> dict[str, Entry]:
    """By the variable that each stands for. `texts`: files' names and contents, strongest first."""
    return {
        as_variable(name, key): Entry(key, value, f"{key} = {value} ({name}, line {line})")
        for name, text in reversed(texts)
        for line, key, value in sources.parameters(text)
    }


def misspelt_among(entries: Mapping[str, Entry], settings: Mapping[str, str]) -> Iterator[Ignored]:
    """Those written as a variable is, or in capitals, and not set rightly elsewhere."""
    for key, value, place in entries.values():
        name = re.sub(r"^(OMPI|PRTE)_MCA_(?=\w+$)", "", key)
        right = name.lower() if name.isupper() else name
        variable = ("PRTE_MCA_" if key.startswith("PRTE_") else "OMPI_MCA_") + right
        if right != key and variable not in settings:
            yield Ignored(place, f"in a file its name is {right}", {variable: value})


def is_meant_for_ranks(name: str) -> bool:
    return bool(_MEANT_FOR_RANKS.match(name))
