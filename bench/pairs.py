"""Ratios of interleaved pairs: the only way to compare times on a noisy machine."""

import os
import random
import statistics
import subprocess
import time

from tests.support.jobs import LIMIT_S, started


def wall_s(argv, **options):
    start = time.perf_counter()
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with started(["timeout", str(LIMIT_S), *map(str, argv)], **quiet, **options) as process:
        if process.wait():
            raise RuntimeError(f"{argv} exited with {process.returncode}")
    return time.perf_counter() - start


def seconds_and_megabytes(argv):
    """Wall time and peak memory."""
    start = time.perf_counter()
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{argv} ended with {status}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def ratios(subject, baseline, pairs, warm_up=True):
    """`subject` and `baseline` each return a time; the order within a pair is random."""
    if warm_up:
        subject(), baseline()
    order, found = random.Random(0), []
    for _ in range(pairs):
        times = {side: (subject, baseline)[side]() for side in order.sample((0, 1), 2)}
        found.append(times[0] / times[1])
    return found


def spread(values, digits=3):
    low, middle, high = statistics.quantiles(values, n=4, method="inclusive")
    return f"{middle:.{digits}f} (quartiles {low:.{digits}f} to {high:.{digits}f}, n={len(values)})"
