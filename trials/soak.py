"""Launches jobs on every MPI stack under `run`, `--cure` and the guard. Each must end as it does
without mpiwhy, and leave no more behind. Exits 1 on any fault."""

import argparse
import itertools
import os
import random
import signal
import sys
import tempfile
from collections import Counter, defaultdict

from tests.support.halting import with_mounts
from tests.support.jobs import IS_ROOT, offline
from tests.support.stacks import STACKS
from trials.soak_launch import ALONE, PREFIXES, Launch, Outcome, perform

MODES = [mode for mode in PREFIXES if mode != ALONE]
ENDINGS = [
    *[("return", status) for status in (0, 0, 0, 1, 42, 125, 255)],
    *[("abort", 3), ("signal", int(signal.SIGKILL)), ("signal", int(signal.SIGTERM))],
]
# Three ranks on two CPUs trip the guard.
RANKS = (1, 2, 3)
# A launcher races with its dying ranks, so a launch can end in several ways even alone.
MOST_TRIES_ALONE = 60


def faults_of(launch, outcome, alone, scratch):
    """The parts of an outcome that this launch never shows without mpiwhy."""
    while True:
        parts = [
            part
            for part in Outcome._fields
            if all(getattr(outcome, part) != getattr(each, part) for each in alone)
            or (part in ("crash", "hang") and getattr(outcome, part))
        ]
        if not parts or len(alone) >= (1 if outcome.crash or outcome.hang else MOST_TRIES_ALONE):
            return parts
        alone.append(perform(launch, ALONE, scratch)[0])


def soak(launches, seed, scratch):
    choose = random.Random(seed).choice
    counts, statuses, alone = defaultdict(Counter), Counter(), defaultdict(list)
    turns = itertools.cycle(itertools.product(STACKS.values(), MODES))
    for number, (stack, mode) in enumerate(itertools.islice(turns, launches), 1):
        launch = Launch(stack, choose(RANKS), *choose(ENDINGS))
        outcome, printed = perform(launch, mode, scratch)
        faults = faults_of(launch, outcome, alone[launch], scratch)
        counts[stack.name, mode].update(["launches", *faults])
        statuses[outcome.status] += 1
        if faults:
            print(f"Launch {number}, {mode}: {' '.join(map(str, launch.words()))}", file=sys.stderr)
            print(f"{outcome}\nalone: {alone[launch][0]}\n{printed}", file=sys.stderr)
        if number % 100 == 0:
            print(f"{number:,} of {launches:,}", file=sys.stderr)
    return counts, statuses, sum(map(len, alone.values()))


def print_table(counts):
    columns = ["launches", *Outcome._fields]
    print(f"{'stack':13}{'mode':7}", *columns, sep="  ")
    for (stack, mode), row in [*counts.items(), (("all", ""), sum(counts.values(), Counter()))]:
        print(f"{stack:13}{mode:7}", *(f"{row[name]:{len(name)}}" for name in columns), sep="  ")


def main():
    parser = argparse.ArgumentParser(prog="python -m trials.soak", description=__doc__)
    parser.add_argument("--launches", metavar="N", type=int, default=2000, help="default: 2000")
    parser.add_argument("--seed", type=int, default=0, help="chooses the ranks and the endings")
    options = parser.parse_args()
    if options.launches < 1:
        parser.error("--launches must be 1 or more")
    if not IS_ROOT:
        parser.error("run this as root: it counts leftovers in namespaces of its own")
    if missing := [name for name, stack in STACKS.items() if not stack.is_installed]:
        parser.error(f"{missing[0]} is missing; install .ci/packages and run `make stacks`")
    if not (os.getpid() == 1 and os.environ.get("SOAK_IS_ISOLATED")):
        own_pids = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
        again = [sys.executable, "-u", "-m", "trials.soak", *sys.argv[1:]]
        command = offline([*with_mounts(), *own_pids, *again])
        os.execve(command[0], command, {**os.environ, "SOAK_IS_ISOLATED": "1"})
    with tempfile.TemporaryDirectory() as scratch:
        counts, statuses, compared = soak(options.launches, options.seed, scratch)
    print_table(counts)
    print("Exit statuses:", ", ".join(f"{each} ({n}×)" for each, n in statuses.most_common()))
    print(f"Compared with {compared:,} launches without mpiwhy.")
    return int(any(row[part] for row in counts.values() for part in Outcome._fields))


if __name__ == "__main__":
    sys.exit(main())
