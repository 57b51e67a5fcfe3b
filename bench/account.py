"""How right the account of the run phase is."""

import json
import re
import statistics
import tempfile
from pathlib import Path

from bench.pairs import wall_s
from tests.support.jobs import MPIWHY, build_what_is_named, environment, execute, split_settings
from tests.support.stacks import STACKS

STEPS_US = (5, 20, 100, 1000, 100_000, 1_000_000)
LAMMPS = "OMP_NUM_THREADS=1 mpiexec.openmpi -n 2 lmp -in half_box.lmp -log none"
# The stack, a job, and the same job corrected.
CORRECTED = [
    ("openmpi-4.1", LAMMPS, f"{LAMMPS} -var balance 1"),
    *(
        (stack, line, f"{line} fixed")
        for stack, line in (
            ("openmpi-4.1", "mpiexec.openmpi -n 2 ./serial_stage"),
            ("mpich-4.0", "mpiexec.mpich -n 2 ./taking_turns"),
            ("openmpi-4.1", "mpiexec.openmpi -n 2 ./one_by_one"),
            ("mpich-5.0", "mpiexec -n 2 python gather_in_loop.py"),
            ("openmpi-4.1", "mpiexec.openmpi -n 2 ./slow_output"),
        )
    ),
    ("openmpi-4.1", "mpiexec.openmpi -n 1 ./pool", "mpiexec.openmpi --bind-to none -n 1 ./pool"),
]


def _place(stack, line):
    variables, words = split_settings(line)
    build_what_is_named(stack, words)
    return words, {"env": environment(stack, variables), "cwd": stack.directory}


def _observe(stack, line):
    words, place = _place(stack, line)
    with tempfile.TemporaryDirectory() as scratch:
        done = execute([MPIWHY, "--json", Path(scratch, "r.json"), "--", *words], **place)
        return json.loads(Path(scratch, "r.json").read_bytes()), done.stdout.decode()


def efficiency():
    """Parallel efficiency, less the one that `known_waits` finds by timing itself, in points. Each
    step runs on three stacks, with equal ranks and with one that works 30 % as long."""
    for step_us in STEPS_US:
        errors = []
        for stack in (STACKS[name] for name in ("openmpi-4.1", "mpich-5.0", "intel")):
            for share in (1, 0.3):
                line = f"{stack.launcher} -n 2 ./known_waits {step_us} {share} 1.01"
                result, output = _observe(stack, line)
                truth = float(re.search(r"efficiency (\S+)", output)[1])
                errors.append(100 * (result["jobs"][0]["efficiency"]["parallel"] - truth))
        middle, worst = statistics.median(errors), max(errors, key=abs)
        print(f"efficiency, steps of {step_us:,} µs: {middle:+.1f} points; at worst {worst:+.1f}")


def costs(repeats=2):
    """The stated cost, over what a run of the corrected program right afterwards saves."""
    within = []
    for name, line, corrected in CORRECTED:
        found = []
        for _ in range(repeats):
            result, _ = _observe(STACKS[name], line)
            words, place = _place(STACKS[name], corrected)
            saved_s = result["wall_s"] - wall_s(words, **place)
            found.append(sum(each["cost_s"] for each in result["findings"][:1]) / saved_s)
        within += [1 / 1.5 <= ratio <= 1.5 for ratio in found]
        print(f"cost, {line}: {', '.join(f'{ratio:.2f}' for ratio in found)}")
    print(f"costs within a factor of 1.5: {sum(within)} of {len(within)}")
