"""Under --debug, carries what the agents of other nodes say to mpiwhy's own stderr."""

import os

from mpiwhy import debug
from mpiwhy.linux import procfs
from mpiwhy.recording.store import open_in, remove_from

_SUFFIX = ".debug"
MOST_BYTES = 1 << 20


def send_stderr_to_recording(directory: str, run_id: str) -> None:
    name = f"{run_id}.{os.uname().nodename.replace('/', '_')}.{os.getpid()}{_SUFFIX}"
    try:
        os.dup2(open_in(directory, name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), 2)
    except OSError:
        pass  # then its records cannot be written either, which the report says


def show_and_remove(directory: str, run_id: str) -> None:
    for name in sorted(os.listdir(directory)) if os.path.isdir(directory) else ():
        if name.startswith(run_id) and name.endswith(_SUFFIX):
            with open(open_in(directory, name, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                debug.repeat(procfs.text(file.read(MOST_BYTES)))
            remove_from(directory, name)
