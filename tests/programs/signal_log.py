"""Prints each signal that it gets, and ends on a line of input."""

import os
import signal
import sys

for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGHUP", "SIGQUIT"):
    signal.signal(
        signal.Signals[name], lambda _, __, name=name: os.write(1, f"got {name}\n".encode())
    )
print("ready", flush=True)
print("read", sys.stdin.readline().strip())
