"""Prints each signal that it gets, and ends on a line of input."""

import os
import signal
import sys

for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGHUP", "SIGQUIT"):
    signal.signal(
        signal.Signals[name], lambda _, __, name=name: os.write(1, f"got {name}\n".encode())
    )
# Python runs no handler for a signal that comes just before the read, until that is interrupted.
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
print("ready", flush=True)
print("read", sys.stdin.readline().strip())
signal.setitimer(signal.ITIMER_REAL, 0)
