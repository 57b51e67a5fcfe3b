"""The files from which a launcher takes its defaults and its hosts."""

import os
from collections.abc import Mapping

from mpiwhy.launchers.openmpi.launch_agent import parameter_files
from mpiwhy.libraries.mpi import Software


def default_files(software: Software, executable: str, env: Mapping[str, str]) -> list[str]:
    """Strongest first. `executable` is empty for a launcher that is not installed here."""
    home = env.get("HOME", "")
    if software.name == "openmpi":
        override, *own, site_file, prte_file = parameter_files(executable, home)
        site = os.path.dirname(site_file)
        hosts = f"{site}/{'prte' if software.release >= (5,) else 'openmpi'}-default-hostfile"
        return [override, *own, site_file, prte_file, hosts] if executable else own
    if software.name in ("mpich", "mvapich"):
        prefix = os.path.dirname(os.path.dirname(executable)).removesuffix("/usr")
        named = [env["HYDRA_CONFIG_FILE"]] if "HYDRA_CONFIG_FILE" in env else []
        return [*named, f"{home}/.mpiexec.hydra.conf", f"{prefix}/etc/mpiexec.hydra.conf"]
    return []
