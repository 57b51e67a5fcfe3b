"""Lends the terminal to a command that makes a process group of its own, as `timeout` does.

Typed at a shell, such a command already leads the foreground group. Under mpiwhy it would leave
that group, and be stopped at its first read.
"""

import os
import signal
import stat


class Foreground:
    def __init__(self, command: int) -> None:
        self._command = command
        self.lent = False
        # The rest of a pipeline, such as a pager, is in our group and needs the terminal too.
        self.matters = os.isatty(0) and os.getpgrp() == os.getpid() and not _is_pipe(1)

    def lend(self) -> None:
        try:
            left_us = self.matters and os.getpgid(self._command) == self._command
            if left_us and os.tcgetpgrp(0) == os.getpgrp():
                os.tcsetpgrp(0, self._command)
                os.killpg(self._command, signal.SIGCONT)
                self.lent = True
        except OSError:
            self.matters = False

    def take_back(self) -> None:
        """SIGTTOU must be blocked."""
        try:
            if self.lent:
                os.tcsetpgrp(0, os.getpgrp())
        except OSError:
            self.matters = False
        self.lent = False


def _is_pipe(descriptor: int) -> bool:
    try:
        return stat.S_ISFIFO(os.fstat(descriptor).st_mode)
    except OSError:
        return False
