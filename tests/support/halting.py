"""Jobs that wait in a chosen phase, so that a test can act at a known point."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.jobs import IS_ROOT, environment, is_alive, offline, require, started, wait_for

PHASES = ("launch", "init", "run", "finalize", "exit")
STATUS = 7


def with_mounts(setup=":"):
    """Goes in front of a command. /dev/shm is its own, since killed ranks leave files there."""
    require(IS_ROOT, "root, to mount")
    script = f'mount -t tmpfs -o size=256m none /dev/shm; {setup}; exec "$@"'
    return ["unshare", "--mount", "--ipc", "sh", "-ec", script, "sh"]


def launch_line(stack, phase, *flags):
    return [stack.launcher, *flags, "-n", "2", stack.build("halting"), phase, STATUS]


@dataclass
class HaltedJob:
    process: subprocess.Popen
    folder: Path
    ranks: list[int]

    def ending(self):
        """Its status, stdout and stderr, once nothing holds those open."""
        out, err = (each.decode() for each in self.process.communicate(timeout=60))
        print(out, err)
        return self.process.returncode, out, err

    def finish(self):
        (self.folder / "go").touch()
        return self.ending()


@contextmanager
def halted(command, stack, folder, **options):
    """`command` leads to a `launch_line`, and runs in `folder`."""
    folder.mkdir(exist_ok=True)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    env = environment(stack, {"TMPDIR": str(folder)})
    marks = [folder / f"halted.{rank}" for rank in range(2)]
    with started(offline(command), cwd=folder, env=env, **pipes, **options) as process:
        wait_for(lambda: all(map(os.path.islink, marks)) or process.poll() is not None, "the ranks")
        assert process.poll() is None, process.communicate()
        ranks = [int(os.readlink(mark)) for mark in marks]
        handles = [os.pidfd_open(pid) for pid in ranks]
        try:
            yield HaltedJob(process, folder, ranks)
        finally:
            for handle in handles:  # ranks can outlive their launcher
                with suppress(ProcessLookupError):
                    signal.pidfd_send_signal(handle, signal.SIGKILL)
                os.close(handle)
            wait_for(lambda: not any(map(is_alive, ranks)), "the ranks to go")
