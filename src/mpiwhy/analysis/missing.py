"""Ranks and nodes of which no record arrived, and the likeliest reason."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from mpiwhy import wording
from mpiwhy.cpulist import runs_without
from mpiwhy.launchers import programs
from mpiwhy.launchers.files import sources
from mpiwhy.launchers.srun import launcher
from mpiwhy.model.run import Run
from mpiwhy.recording.records import Gap

_SHARED_FILE_SYSTEMS = re.compile(
    r"nfs|lustre|gpfs|beegfs|ceph|panfs|weka|cifs|smb|fuse|dvs|9p|virtiofs"
)
_CONTAINERS = re.compile(
    r"(singularity|apptainer|docker|podman|shifter|enroot|ch-run)\b|--container"
)
_CUTS = re.compile(r"--?(g?envnone|g?envlist|export(?!=ALL))\b.*|LD_PRELOAD(=.*)?")
_HOST_OPTIONS = ("H", "host", "hosts", "hostlist", "w", "nodelist")


@dataclass
class _Absence:
    words: list[str]  # the launch line
    ranks: list[tuple[int, int]]  # as runs; empty if none at all was seen
    hosts: list[str]
    is_hidden: bool
    is_remote: bool


def _short(host: str) -> str:
    return host.partition(".")[0]


def _texts(run: Run, role: str, words: list[str]) -> list[str]:
    named = set(sources.named_on_line(words))
    return [file.text for file in run.files if file.role == role and (role, file.name) in named]


def _words_in_files(run: Run, words: list[str]) -> list[str]:
    """App files continue the launch line."""
    return [word for text in _texts(run, sources.CONTEXTS, words) for word in text.split()]


def _hosts_meant(run: Run, words: list[str], settings: Mapping[str, str]) -> list[str]:
    words = words + _words_in_files(run, words)
    if listed := settings.get("SLURM_STEP_NODELIST"):
        return sources.hosts_in_list(listed)
    hosts = [
        host for text in _texts(run, sources.HOSTS, words) for host in sources.hosts_in_file(text)
    ]
    for flag, following in zip(words, [*words[1:], ""], strict=False):
        name, _, value = flag.lstrip("-").partition("=")
        if flag.startswith("-") and name in _HOST_OPTIONS:
            hosts += sources.hosts_in_list(value or following)
    return hosts


def _absence(
    run: Run,
    words: list[str],
    ranks: list[tuple[int, int]],
    settings: Mapping[str, str],
    seen: list[str],
) -> _Absence:
    here = {_short(node.host) for node in run.nodes if node.is_launch_node} | {"localhost", "127"}
    known = {*map(_short, seen), *here}
    hosts = [
        host
        for host in dict.fromkeys(_hosts_meant(run, words, settings))
        if _short(host) not in known
    ]
    is_remote = bool(
        hosts
        or any(map(programs.is_srun, words[:1]))
        or launcher.in_allocation(run.settings)
        or "salloc" in map(os.path.basename, run.command)
        or any(not node.is_launch_node for node in run.nodes)
    )
    return _Absence(words, ranks, hosts, run.command[-len(words) :] != words, is_remote)


def _absences(run: Run) -> list[_Absence]:
    found = [_absence(run, each.words, [], {}, []) for each in run.unseen if each.words]
    for job in run.jobs:
        if job.size and len(job.ranks) < job.size:
            ranks = runs_without((rank.number for rank in job.ranks), job.size)
            found.append(_absence(run, job.launch.words, ranks, job.launch.settings, job.hosts))
    return found


def _reason(run: Run, absence: _Absence) -> tuple[str, str]:
    if cut := next((w for w in absence.words if absence.is_hidden and _CUTS.fullmatch(w)), None):
        return (
            f"`{cut}` keeps the probe from the ranks, on a line inside a script",
            "Put mpiwhy on that line, in front of the launcher.",
        )
    if cut := next(filter(_CUTS.fullmatch, _words_in_files(run, absence.words)), None):
        return (
            f"`{cut}` keeps the probe from the ranks, inside a file that the launcher reads",
            "Move that option to the launch line.",
        )
    texts = [*absence.words, *run.settings, *(file.text for file in run.files)]
    if absence.is_remote and any(re.search("launch[_-]agent", text) for text in texts):
        return (
            "no record arrived; perhaps your own launch agent for Open MPI keeps the probe out",
            "Add `-x LD_PRELOAD -x MPIWHY_RUN` to the launch line.",
        )
    if run.is_damaged:
        return "their records are probably in a file that cannot be read", "See above."
    if any(_CONTAINERS.match(os.path.basename(word)) for word in absence.words):
        return (
            "they run in a container, which does not have the probe",
            "Bind mpiwhy's installation and the recording into it, at the same paths.",
        )
    if not absence.is_remote:
        return (
            "no record arrived",
            "Check that they started, are linked dynamically and keep LD_PRELOAD.",
        )
    systems = run.start.file_systems if run.start else {}
    local = [name for name, kind in systems.items() if not _SHARED_FILE_SYSTEMS.match(kind)]
    causes = {
        "recording": "the recording's directory is not shared",
        "probe": "mpiwhy is not installed there",
    }
    likely = [cause for name, cause in causes.items() if name in local]
    return (
        "no record arrived; perhaps "
        + ", or ".join([*likely, "the ranks never started or have no probe"]),
        "Install mpiwhy and put --out where every node sees them, or copy the directory from each "
        "node and run `mpiwhy report DIR DIR...`.",
    )


def could_be_elsewhere(run: Run) -> bool:
    """A script or a wrapper may give a launch an allocation or a network namespace of its own."""
    return any(
        each.is_remote or (each.words != run.command and not each.ranks) for each in _absences(run)
    )


def gaps(run: Run) -> list[Gap]:
    by_reason: dict[tuple[str, str], list[_Absence]] = {}
    for absence in _absences(run):
        by_reason.setdefault(_reason(run, absence), []).append(absence)
    found = []
    for (cause, remedy), absences in by_reason.items():
        first, hosts = absences[0], {host for each in absences for host in each.hosts}
        what = wording.numbered_runs("rank", first.ranks) if first.ranks else "the ranks"
        if first.is_hidden and first.words:
            what += f" of `{wording.shorten(wording.shell_line(first.words), 60)}`"
        if len(absences) > 1:
            what += f" and of {wording.count(len(absences) - 1, 'more launch', 'more launches')}"
        found.append(Gap(f"{wording.hosts(hosts)} ({what})" if hosts else what, cause, remedy))
    return found
