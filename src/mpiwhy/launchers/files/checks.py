"""Reads every file of a launch as its launcher would, and finds what that would reject."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from mpiwhy import wording
from mpiwhy.launchers.cmdline import LaunchLine
from mpiwhy.launchers.files import app_file, host_file
from mpiwhy.launchers.files.defaults import default_files
from mpiwhy.launchers.files.flaws import Flaw, Reading
from mpiwhy.launchers.files.sources import without_comments
from mpiwhy.launchers.launch import Launch
from mpiwhy.launchers.openmpi import parameter_file
from mpiwhy.launchers.rewrite import launcher_of
from mpiwhy.libraries.mpi import Software

Reader = Callable[[str], Reading]
_HYDRAS = ("mpich", "intel", "mvapich")


@dataclass
class Complaint:
    """One flaw, and the lines of a file that have it."""

    file: str
    lines: list[int]
    flaw: Flaw

    def __str__(self) -> str:
        text = f"line {self.lines[0]} of {self.file} {self.flaw.cause}"
        others = len(self.lines) - 1
        return f"{text} (and {wording.count(others, 'more line')} too)" if others else text


@dataclass
class LaunchFiles:
    named: dict[str, str] = field(default_factory=dict)  # the sound lines of each
    defaults: dict[str, str] = field(default_factory=dict)  # likewise, strongest first
    complaints: list[Complaint] = field(default_factory=list)  # fatal ones first
    for_the_site: list[Complaint] = field(default_factory=list)  # harmless, and not the user's


def complaints_about(name: str, reading: Reading) -> list[Complaint]:
    by_flaw: dict[Flaw, list[int]] = {}
    for number, flaw in reading.flaws.items():
        by_flaw.setdefault(flaw, []).append(number)
    return [Complaint(name, lines, flaw) for flaw, lines in by_flaw.items()]


def _unchecked(text: str) -> Reading:
    return Reading(without_comments(text), {})


def _values(line: LaunchLine, *options: str) -> list[str]:
    return [value for option in line.find(*options) for value in option.values[-1:]]


def _named_to_open_mpi(
    line: LaunchLine, uses_prrte: bool, env: Mapping[str, str]
) -> Iterator[tuple[str, Reader]]:
    for name in _values(line, "hostfile", "machinefile", "default-hostfile"):
        yield name, host_file.read_for_open_mpi
    mapped = re.findall(
        r"(?im)rankfile:file=([^:\n]+)", "\n".join(_values(line, "map-by", "mapby"))
    )
    for name in _values(line, "rankfile", "rf") + mapped:
        yield name, partial(host_file.read_rankfile, uses_prrte=uses_prrte)
    for name in _values(line, "app"):
        yield name, partial(app_file.read_for_open_mpi, uses_prrte=uses_prrte)
    for name in ",".join(_values(line, "tune", "am")).split(","):
        if uses_prrte:
            yield name, partial(parameter_file.read_tune_file, env=env)
        else:
            yield name, partial(parameter_file.read, uses_prrte=False)


def _named_to_hydra(
    line: LaunchLine, hydra: Software, env: Mapping[str, str]
) -> Iterator[tuple[str, Reader]]:
    variable = "I_MPI_HYDRA_HOST_FILE" if hydra.name == "intel" else "HYDRA_HOST_FILE"
    for name in _values(line, "f", "hostfile", "machinefile") or [env.get(variable, "")]:
        yield name, partial(host_file.read_for_hydra, hydra=hydra)
    for name in _values(line, "configfile") if hydra.name != "intel" else ():
        yield name, partial(app_file.read_for_hydra, hydra=hydra)


def _named(launch: Launch, software: Software, env: Mapping[str, str]) -> list[tuple[str, Reader]]:
    line = launcher_of(launch).line
    if software.name == "openmpi":
        return list(_named_to_open_mpi(line, software.release >= (5,), env))
    return list(_named_to_hydra(line, software, env)) if software.name in _HYDRAS else []


def _default_reader(name: str, software: Software) -> Reader:
    uses_prrte = software.release >= (5,)
    if software.name != "openmpi" or (not uses_prrte and re.search(r"/\.?prte[-/][^/]*$", name)):
        return _unchecked
    if name.endswith("-hostfile"):
        return host_file.read_for_open_mpi
    return partial(parameter_file.read, uses_prrte=uses_prrte)


def read_files(
    launch: Launch, executable: str, env: Mapping[str, str], read: Callable[[str], str | None]
) -> LaunchFiles:
    """`executable` is empty for a launcher that is not installed here."""
    found = LaunchFiles()
    if not (software := launch.launcher):
        return found
    for name, reader in _named(launch, software, env):
        if name and (text := read(name)) is not None:
            reading = reader(text)
            found.named[name] = reading.text
            found.complaints += complaints_about(name, reading)
    own = default_files(software, "", env)
    for name in default_files(software, executable, env):
        if (text := read(name)) is not None:
            reading = _default_reader(name, software)(text)
            found.defaults[name] = reading.text
            for complaint in complaints_about(name, reading):
                is_pressing = name in own or complaint.flaw.is_fatal
                (found.complaints if is_pressing else found.for_the_site).append(complaint)
    found.complaints.sort(key=lambda complaint: not complaint.flaw.is_fatal)
    return found
