"""This process's limits, and the launchers that it could start."""

import os
import shutil
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from mpiwhy.agent.collectors.launcher_info import VersionQueries
from mpiwhy.cpulist import parse_cpus
from mpiwhy.launchers import programs
from mpiwhy.libraries.mpi import Software
from mpiwhy.linux import procfs
from mpiwhy.linux.cgroups import Cgroups


class Limits(NamedTuple):
    mask: frozenset[int]
    cpuset: frozenset[int]  # empty if no cgroup shows one
    quota_cpus: float | None


def own_limits() -> Limits:
    cgroups = Cgroups()
    cpuset, _ = cgroups.enter(procfs.read_text("/proc/self/cgroup"))
    quota = cgroups.tightest_quota()
    return Limits(frozenset(os.sched_getaffinity(0)), parse_cpus(cpuset or ""), quota)


def identify_launchers(names: Iterable[str], env: Mapping[str, str]) -> dict[str, Software]:
    """Those that are installed and tell their version, in the order given."""
    queries = VersionQueries(env)
    paths = {name: shutil.which(name, path=env.get("PATH")) for name in names}
    for name, path in paths.items():
        if path and programs.tells_version(path):
            queries.ask(path, name)
    told = {
        each.command: programs.parse_version(each.version_text)
        for each in queries.collect(wait=True)
    }
    return {name: software for name in paths if (software := told.get(name))}
