"""Launches jobs on every MPI stack under `run`, `--cure` and the guard. Each must end as it does
without mpiwhy, and leave no more behind. Exits 1 on any fault."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack

from tests.support.halting import with_mounts
from tests.support.jobs import IS_ROOT, offline, started
from tests.support.stacks import STACKS
from trials.soak_launch import Outcome

OWN_PIDS = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
# Launchers sleep for much of a launch, so more workers than CPUs are quicker.
WORKERS = 5


def results(launches, seed, workers):
    """One for each launch, as they come."""
    reader, writer = os.pipe()
    with ExitStack() as stack:
        for share in range(workers):
            worker = [sys.executable, "-m", "trials.soak_worker", launches, seed, share, workers]
            command = offline([*with_mounts(), *OWN_PIDS, *worker])
            stack.enter_context(started(command, stdin=subprocess.DEVNULL, stdout=writer))
        os.close(writer)
        yield from map(json.loads, stack.enter_context(open(reader)))


def print_table(counts):
    total = sum(counts.values(), Counter())
    columns = ["launches", *Outcome._fields]
    print(f"{'stack':13}{'mode':7}", *columns, sep="  ")
    for (stack, mode), row in [*sorted(counts.items()), (("all", ""), total)]:
        print(f"{stack:13}{mode:7}", *(f"{row[name]:{len(name)}}" for name in columns), sep="  ")


def parse():
    parser = argparse.ArgumentParser(prog="python -m trials.soak", description=__doc__)
    parser.add_argument("--launches", metavar="N", type=int, default=2000, help="default: 2000")
    parser.add_argument("--seed", type=int, default=0, help="chooses the ranks and the endings")
    parser.add_argument(
        "--workers",
        metavar="N",
        type=int,
        default=WORKERS,
        help=f"jobs at once; default: {WORKERS}",
    )
    options = parser.parse_args()
    if min(options.launches, options.workers) < 1:
        parser.error("--launches and --workers must be 1 or more")
    if not IS_ROOT:
        parser.error("run this as root: it counts leftovers in namespaces of its own")
    if missing := [name for name, stack in STACKS.items() if not stack.is_installed]:
        parser.error(f"{missing[0]} is missing; install .ci/packages and run `make stacks`")
    return options


def main():
    options = parse()
    for stack in STACKS.values():
        stack.build("endings")
    counts, statuses, began = defaultdict(Counter), Counter(), time.monotonic()
    done = compared = 0
    for done, result in enumerate(results(options.launches, options.seed, options.workers), 1):
        counts[result["stack"], result["mode"]].update(["launches", *result["faults"]])
        statuses[result["status"]] += 1
        compared += result["compared"]
        if done % 100 == 0:
            print(f"{done:,} of {options.launches:,}", file=sys.stderr)
    print_table(counts)
    print("Exit statuses:", ", ".join(f"{each} ({n}×)" for each, n in statuses.most_common()))
    print(f"Compared with {compared:,} launches without mpiwhy; {time.monotonic() - began:.0f} s.")
    if done < options.launches:
        sys.exit(f"A worker failed: only {done:,} of {options.launches:,} launches were made.")
    return int(any(row[part] for row in counts.values() for part in Outcome._fields))


if __name__ == "__main__":
    sys.exit(main())
