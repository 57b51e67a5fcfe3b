"""Finds and runs other programs, apart from the job's terminal and input.

Both imports wait until they are needed, as they would delay the agent's start by a tenth.
"""

from collections.abc import Mapping, Sequence

from mpiwhy import debug
from mpiwhy.linux import procfs


def find(name: str, path: str | None) -> str | None:
    import shutil

    return shutil.which(name, path=path)


def output_of(argv: Sequence[str], env: Mapping[str, str], limit_s: float) -> str | None:
    """None if it cannot be started, or takes too long."""
    import subprocess

    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=env,
            timeout=limit_s,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        debug.note(f"{argv[0]} gave no answer: {error!r}")
        return None
    return procfs.text(done.stdout)
