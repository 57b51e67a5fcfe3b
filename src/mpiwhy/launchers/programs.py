"""The executables of launchers and their daemons."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from mpiwhy.libraries.mpi import Software

# No wider: a launcher is run with --version, which must never happen to a user's program.
_LAUNCHER = re.compile(
    r"mpi(run|exec)(\.(hydra|openmpi|mpich|gforker|mpirun_rsh)|_rsh)?|[op]rterun|srun"
)
_DAEMONS = {
    *("orted", "prted", "prte", "hydra_pmi_proxy", "hydra_bstrap_proxy", "slurmstepd", "mpispawn")
}
_WRAPPERS = {"env", "timeout", "time", "nice", "nohup", "stdbuf", "taskset", "numactl", "salloc"}
_HYDRA_LISTS = ("-hosts", "-host", "-hostlist", "-genvlist", "-envlist")
_VERSION_TEXTS = (
    ("intel", r"Intel\(R\) MPI Library.*?(\d{4}(?:\.\d+)*)"),
    ("openmpi", r"\((?:OpenRTE|Open MPI)\) (\d[\w.]*)"),
    ("mvapich", r"MVAPICH2? Version\s*:\s*(\d[\w.]*)"),
    ("mpich", r"HYDRA build details:\s+Version:\s+(\d[\w.]*)"),
    ("srun", r"slurm(?:-wlm)? (\d[\w.]*)"),
)


@lru_cache(maxsize=1024)
def is_launcher(path: str) -> bool:
    return bool(_LAUNCHER.fullmatch(os.path.basename(path)))


def is_python(path: str) -> bool:
    return bool(re.fullmatch(r"(python|pypy)[\d.]*t?", os.path.basename(path)))


def runs_other_programs(path: str) -> bool:
    """Its own libraries then say nothing about the rank's threads."""
    shells = r"(ba|da|z|k|t?c|fi)?sh|busybox|perl|xargs|[sl]trace|perf|valgrind|gdb"
    return bool(re.fullmatch(shells, os.path.basename(path)))


def is_srun(path: str) -> bool:
    return os.path.basename(path) == "srun"


def as_typed(words: Sequence[str]) -> list[str]:
    """Undoes what launchers do to their own command line. Open MPI 5's mpirun becomes prterun,
    and Hydra cuts its list of hosts into words in place."""
    typed = [re.sub(r"(^|/)prterun$", r"\1mpirun", word) for word in words[:1]]
    last_option = max((at for at, word in enumerate(words) if word.startswith("-")), default=0)
    for at, word in enumerate(words[1:], 1):
        in_list = len(typed) > 1 and typed[-2] in _HYDRA_LISTS
        if in_list and at < last_option and re.fullmatch(r"\w[\w.-]*(:\d+)?", word):
            typed[-1] += (":" if word.isdigit() else ",") + word
        else:
            typed.append(word)
    return typed


def software_by_name(path: str) -> Software | None:
    return Software("openmpi", "5") if os.path.basename(path) == "prterun" else None


def launches_through_ssh(argv: Sequence[str]) -> bool:
    is_ssh = "ssh" in map(os.path.basename, argv[:2])
    return is_ssh and any(map(is_launcher, " ".join(argv[1:]).split()))


def is_a_question(argv: Sequence[str]) -> bool:
    asks = not {"--version", "-V", "--help", "-h", "-info"}.isdisjoint(argv[1:2])
    return asks or all(word.startswith("-") for word in argv[1:])


def is_daemon(path: str) -> bool:
    return os.path.basename(path) in _DAEMONS


def is_launcher_or_daemon(path: str) -> bool:
    return is_launcher(path) or is_daemon(path)


def tells_version(path: str) -> bool:
    """prterun tells its own version, not that of the Open MPI around it."""
    return is_launcher(path) and os.path.basename(path) != "prterun"


def parse_version(text: str) -> Software | None:
    """From what a launcher's `--version` printed."""
    matches = ((name, re.search(pattern, text)) for name, pattern in _VERSION_TEXTS)
    return next((Software(name, match[1]) for name, match in matches if match), None)


def find_launcher(command: Sequence[str]) -> int | None:
    """Where the launcher stands, if only wrappers that run the rest as it is come before it."""
    start = next((at for at, word in enumerate(command) if is_launcher(word)), None)
    return start if not start or os.path.basename(command[0]) in _WRAPPERS else None


def is_hydra(launcher: str, search_path: str | None) -> bool:
    import shutil

    path = os.path.realpath(shutil.which(launcher, path=search_path) or launcher)
    if os.path.basename(path) in ("orterun", "prterun", "ompirun_wrapper"):
        return False
    return os.path.exists(os.path.join(os.path.dirname(path), "hydra_pmi_proxy"))


def hydra_launch(daemon_argv: Sequence[str]) -> str:
    """Hydra gives a launch no id, but all its proxies call back to one address."""
    return next((word for flag, word in pairwise(daemon_argv) if flag == "--control-port"), "")
