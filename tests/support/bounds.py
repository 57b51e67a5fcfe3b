"""Turns a parser that runs away into a failed test."""

import resource
import signal
from contextlib import contextmanager
from pathlib import Path

MEMORY = 512 << 20
# A fuse, and no measure of speed: CPU time, far above what any test here needs.
CPU_S = 60


def _blow(*_):
    raise AssertionError(f"no answer after {CPU_S} s of CPU time")


@contextmanager
def bounded():
    limits = resource.getrlimit(resource.RLIMIT_AS)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + MEMORY, limits[1]))
    handler = signal.signal(signal.SIGPROF, _blow)
    signal.setitimer(signal.ITIMER_PROF, CPU_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)
