"""Keeps a channel of the relay open, and copies it if the relay is killed.

It waits as a shell, which costs next to nothing. So it also outlives a kill of all that is named
mpiwhy or python, and is not what the kernel picks when memory runs out.
"""

import fcntl
import os
import signal
import sys

from mpiwhy.supervisor.relay import copying

LIFELINE = 5
# A line on the lifeline dismisses it. A successor that is killed in its turn is replaced.
_SCRIPT = f"""
read -r line <&{LIFELINE} && exit
until "$RELAY_PYTHON" -I -S "$RELAY_SCRIPT"; do
    [ $? = 137 ] || exec cat {copying.CAUGHT_UP}>&-
done
"""


class Standby:
    def __init__(self, channel: copying.Channel) -> None:
        """The relay can do without one, so this never fails."""
        self._pid, self._lifeline = 0, -1
        try:
            self._start(channel)
        except OSError:
            pass

    def _start(self, channel: copying.Channel) -> None:
        listener, self._lifeline = os.pipe()
        given = {
            0: channel.source,
            1: channel.console,
            copying.JOB_ENDED: channel.job_ended,
            copying.CAUGHT_UP: channel.caught_up,
            LIFELINE: listener,
        }
        # Out of the way of the numbers that they are about to take.
        copies = {
            n: fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, LIFELINE + 1) for n, fd in given.items()
        }
        actions: list[tuple[object, ...]] = [
            (os.POSIX_SPAWN_DUP2, fd, n) for n, fd in copies.items()
        ]
        actions.append((os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0))
        env = {**os.environ, "RELAY_PYTHON": sys.executable, "RELAY_SCRIPT": copying.__file__}
        try:
            self._pid = os.posix_spawn(
                "/bin/sh",
                ["sh", "-c", _SCRIPT],
                env,
                file_actions=actions,
                setsigdef=[signal.SIGCHLD],
            )
        finally:
            for descriptor in (listener, *copies.values()):
                os.close(descriptor)

    def dismiss(self) -> None:
        """Returns when it has let go of the channel."""
        try:
            if self._pid:
                os.write(self._lifeline, b"\n")
                os.waitpid(self._pid, 0)
        except OSError:
            pass  # it was killed, or has been reaped

    def take_over(self) -> None:
        if self._pid:
            os.close(self._lifeline)
