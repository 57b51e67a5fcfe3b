"""One share of the soak's launches, with a line of JSON for each. soak.py starts it."""

import itertools
import json
import os
import random
import signal
import sys
import tempfile
from collections import defaultdict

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


def share_of(launches, seed, share, shares):
    """Equal launches fall to one share, so that each is made alone only once."""
    choose, kinds = random.Random(seed).choice, {}
    turns = itertools.cycle(itertools.product(STACKS.values(), MODES))
    for stack, mode in itertools.islice(turns, launches):
        launch = Launch(stack, choose(RANKS), *choose(ENDINGS))
        if kinds.setdefault(launch, len(kinds)) % shares == share:
            yield launch, mode


def work(turns, scratch):
    alone = defaultdict(list)
    for launch, mode in turns:
        outcome, printed = perform(launch, mode, scratch)
        known = len(alone[launch])
        faults = faults_of(launch, outcome, alone[launch], scratch)
        if faults:
            line = " ".join(map(str, launch.words()))
            print(f"{mode}: {line}\n{outcome}\nalone: {alone[launch][0]}", file=sys.stderr)
            print(printed, file=sys.stderr)
        result = {"stack": launch.stack.name, "mode": mode, "status": outcome.status}
        result |= {"faults": faults, "compared": len(alone[launch]) - known}
        os.write(1, json.dumps(result).encode() + b"\n")  # in one piece: the pipe is shared


if __name__ == "__main__":
    if os.getpid() != 1:
        sys.exit("This clears /dev/shm, so it needs namespaces of its own. Run `make soak`.")
    with tempfile.TemporaryDirectory() as folder:
        work(share_of(*map(int, sys.argv[1:])), folder)
