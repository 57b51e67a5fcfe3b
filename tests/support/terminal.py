"""A real terminal with an interactive shell in it."""

import fcntl
import os
import select
import termios
import time
from contextlib import contextmanager

from tests.support.jobs import offline, started

PROMPT = b"<prompt>"


class Terminal:
    def __init__(self, descriptor, shell):
        self.descriptor = descriptor
        self.shell = shell
        self._unread = b""

    def type(self, keys):
        os.write(self.descriptor, keys.encode())

    def expect(self, wanted):
        """All that appeared before `wanted`."""
        deadline = time.monotonic() + 30
        while wanted not in self._unread:
            ready = select.select([self.descriptor], [], [], max(0, deadline - time.monotonic()))
            assert ready[0], f"{wanted} did not appear after {self._unread}"
            self._unread += os.read(self.descriptor, 65536)
        before, _, self._unread = self._unread.partition(wanted)
        return before

    def run(self, line):
        self.type(line + "\n")
        return self.expect(PROMPT)


@contextmanager
def terminal(env, cwd):
    ours, theirs = os.openpty()
    try:
        with started(
            offline(
                [
                    "env",
                    f"PS1={PROMPT.decode()}",
                    "bash",
                    "--norc",
                    "--noediting",
                    "+o",
                    "history",
                    "-i",
                ]
            ),
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            env={**env, "TERM": "xterm", "HISTFILE": "/dev/null"},
            cwd=cwd,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        ) as shell:
            opened = Terminal(ours, shell)
            opened.expect(PROMPT)
            opened.run("stty -echo")
            yield opened
    finally:
        os.close(ours)
        os.close(theirs)
