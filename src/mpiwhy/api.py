"""The Python API. Import these names from `mpiwhy` itself."""

import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from mpiwhy.errors import UserError
from mpiwhy.libraries.mpi import LIBRARIES, library_among
from mpiwhy.libraries.thread_pools import GUARDED, asked_size
from mpiwhy.linux import procfs
from mpiwhy.predict.guard import inspect
from mpiwhy.recording.reader import read_directories
from mpiwhy.recording.store import find_recording, new_directory, new_run_id
from mpiwhy.results.run import Result, diagnose
from mpiwhy.rules.finding import Finding, Fix
from mpiwhy.supervisor.start.command import own_command

__all__ = ["Finding", "Fix", "Result", "UserError", "check", "load", "run"]
_Path = str | os.PathLike[str]


def _library_yields() -> bool | None:
    path = library_among(procfs.code_files(os.getpid()))
    for symbol in filter(None, (each.yield_symbol for each in LIBRARIES.values())):
        with suppress(OSError, ValueError):
            return ctypes.c_bool.in_dll(ctypes.CDLL(path, os.RTLD_NOLOAD), symbol).value
    return None


def check() -> list[Finding]:
    """The guard's predictions for this process and the other ranks of its launch on this node.

    Call it after importing the libraries that have thread pools. It sends no MPI message, so one
    rank may call it alone, and it prints nothing.
    """
    mpi, started_with = sys.modules.get("mpi4py.MPI"), procfs.environ(os.getpid())
    sizes = {
        pool: size
        for pool in GUARDED.values()
        if (size := asked_size(pool, os.environ)) and size != asked_size(pool, started_with)
    }
    text = mpi.Get_library_version() if mpi else ""
    return inspect(os.getpid(), None, sizes, _library_yields(), text)


def load(recording: _Path | None = None) -> Result:
    """Judges a recording's directory; by default the latest under `.mpiwhy/`."""
    directory = find_recording(None if recording is None else os.fspath(recording))
    return diagnose(read_directories([directory]), directory)


def run(
    command: Sequence[_Path],
    *,
    cure: bool = False,
    timeout: float | None = None,
    at_most: Mapping[str, float | str] | None = None,
    at_least: Mapping[str, float | str] | None = None,
    out: _Path | None = None,
    env: Mapping[str, str] | None = None,
    cwd: _Path | None = None,
) -> Result:
    """Runs a command as `mpiwhy run` does, with this process's streams, and returns the result.

    A job that fails is a result too: see its `verdict` and `exit_code`.
    `at_most` and `at_least` are the limits of `--max` and `--min`, by metric: see `gates`.
    `env` and `cwd` are as in `subprocess`. No config file is read.
    """
    if isinstance(command, str) or not command:
        raise UserError("The command must be a list of words.", "Try shlex.split(line).")
    if cwd is not None and not os.path.isdir(cwd):
        raise UserError(f"There is no directory {cwd}.", "Give `cwd` one that exists.")
    out = out or os.path.join(cwd or "", new_directory(new_run_id()))
    options = [f"--out={os.path.abspath(out)}", "--no-config", "--no-annotations"]
    if cure:
        options.append("--cure")
    if timeout is not None:
        options.append(f"--timeout={timeout}")
    for side, limits in ("max", at_most), ("min", at_least):
        options += [f"--{side}={metric}={limit}" for metric, limit in (limits or {}).items()]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "result.json")
        mpiwhy = own_command(os.environ if env is None else env)
        argv = [*mpiwhy, "run", f"--json={path}", *options, "--", *map(str, command)]
        status = subprocess.call(argv, env=env, cwd=cwd)
        if not path.exists():
            problem = f"mpiwhy could not run {command[0]} with these arguments (status {status})."
            raise UserError(problem, "See the message on stderr.", status)
        return msgspec.json.decode(path.read_bytes(), type=Result)
