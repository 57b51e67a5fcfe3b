"""The files that Open MPI's mpirun reads, each with what checks it."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import partial

from mpiwhy.launchers.base import Reader
from mpiwhy.launchers.files import app_file, host_file, sources
from mpiwhy.launchers.files.flaws import Reading
from mpiwhy.launchers.openmpi import launch_agent, parameter_file
from mpiwhy.launchers.openmpi.line import OpenMpiLine
from mpiwhy.launchers.openmpi.mapping import MapBy


def named(launcher: OpenMpiLine, env: Mapping[str, str]) -> Iterator[tuple[str, Reader]]:
    line, uses_prrte = launcher.line, launcher.uses_prrte
    for name in line.values("hostfile", "machinefile", "default-hostfile"):
        yield name, host_file.read_for_open_mpi
    mapped = [MapBy.parse(policy).rankfile or "" for policy in line.values("map-by")]
    for name in line.values("rankfile") + mapped:
        yield name, partial(host_file.read_rankfile, uses_prrte=uses_prrte)
    for name in line.values("app"):
        yield name, partial(app_file.read_for_open_mpi, uses_prrte=uses_prrte)
    for name in ",".join(line.values("tune", "am")).split(","):
        if uses_prrte:
            yield name, partial(parameter_file.read_tune_file, env=env)
        else:
            yield name, partial(parameter_file.read, uses_prrte=False)


def defaults(uses_prrte: bool, executable: str, home: str) -> dict[str, Reader | None]:
    override, *own, site_file, prte_file = launch_agent.parameter_files(executable, home)
    read = partial(parameter_file.read, uses_prrte=uses_prrte)
    files: dict[str, Reader | None] = {
        name: read if uses_prrte or not re.search(r"/\.?prte[-/][^/]*$", name) else None
        for name in ([override, *own, site_file, prte_file] if executable else own)
    }
    if executable:
        hosts = f"{'prte' if uses_prrte else 'openmpi'}-default-hostfile"
        files[f"{os.path.dirname(site_file)}/{hosts}"] = host_file.read_for_open_mpi
    return files


def recorded(launcher: OpenMpiLine, texts: Mapping[str, str]) -> dict[str, Reading]:
    tune_files = {name for _, name in sources.named_on_line(launcher.launch.words)}
    uses_prrte = launcher.release >= (5,)
    return {
        # A recording does not tell whether a file's last line was ended.
        name: parameter_file.read(text + "\n", uses_prrte and name not in tune_files)
        for name, text in texts.items()
    }
