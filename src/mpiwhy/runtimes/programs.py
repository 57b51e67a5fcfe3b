"""The executables of launchers and their daemons."""

import os
import re

_LAUNCHER = re.compile(r"(mpirun|mpiexec|orterun|prterun|srun)([._-].*)?")
_DAEMONS = {"orted", "prted", "prte", "hydra_pmi_proxy", "hydra_bstrap_proxy", "slurmstepd"}
_VERSION_TEXTS = (
    ("intel", r"Intel\(R\) MPI Library.*?(\d{4}(?:\.\d+)*)"),
    ("openmpi", r"\((?:OpenRTE|Open MPI)\) (\d[\w.]*)"),
    ("mpich", r"HYDRA build details:\s+Version:\s+(\d[\w.]*)"),
    ("srun", r"slurm(?:-wlm)? (\d[\w.]*)"),
)


def is_launcher(path: str) -> bool:
    return bool(_LAUNCHER.fullmatch(os.path.basename(path)))


def is_daemon(path: str) -> bool:
    return os.path.basename(path) in _DAEMONS


def tells_version(path: str) -> bool:
    """prterun tells its own version, not that of the Open MPI around it."""
    return is_launcher(path) and os.path.basename(path) != "prterun"


def parse_version(text: str) -> tuple[str, str] | None:
    """The launcher's name and version, from what `--version` printed."""
    matches = ((name, re.search(pattern, text)) for name, pattern in _VERSION_TEXTS)
    return next(((name, match[1]) for name, match in matches if match), None)
