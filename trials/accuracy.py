"""How often the diagnosis is right: `make accuracy`, or with `ARGS="--repeats 2 proc-bind"`."""

import argparse
import shlex
import sys
from collections import Counter
from dataclasses import replace

from tests.cases import CHATTY, HANG, IMPATIENT, OB1, THROTTLE, Case, two
from tests.support.jobs import split_settings
from tests.support.running_cases import observe_case

CLOSE = 1.5
# Beside it, a spinning OpenMP pool takes minutes.
NEIGHBOUR = {"neighbour": "./burn 100", "options": "--timeout 3"}
TARGETS = {"faulty": 0.98, "cost": 0.9, "healthy": 1, "healthy beside": 0.98, "faulty beside": 0.98}


def _open_mpi(launch):
    return {
        "launch": launch,
        "unbound": f"{launch} --bind-to none",
        "bound": launch,
        "spinning": f"{launch} --bind-to none -H localhost:5",
        "yielding": f"{launch} --oversubscribe",
        "wide": f"{launch} --map-by slot:PE=2",
    }


def _hydra(launch, **others):
    binding = {"bound": f"{launch} -bind-to core", "wide": launch, "unbound": launch}
    return {"launch": launch, "spinning": launch, **binding, **others}


# How each stack says it. A case applies to the stacks that have all its words.
WORDS = {
    "openmpi-4.1": _open_mpi("mpiexec.openmpi")
    | {"tcp": "mpiexec.openmpi --mca pml ob1 --mca btl tcp,self", "wrong": "mpiexec.mpich"},
    "openmpi-5.0": _open_mpi(f"mpiexec {OB1}")
    | {"tcp": "mpiexec --mca pml ob1 --mca btl tcp,self", "sleepy": "mpiexec", "python": "python"},
    "mpich-4.0": _hydra("mpiexec.mpich", wrong="mpiexec.openmpi --bind-to none"),
    "mpich-4.3": _hydra("mpiexec", python="python"),
    "mpich-5.0": _hydra("mpiexec", python="python", yielding=f"{THROTTLE} mpiexec"),
    "intel": _hydra(
        "mpiexec",
        python="python",
        unbound="I_MPI_PIN=0 mpiexec",
        bound="mpiexec -genv I_MPI_PIN_DOMAIN core",
        spinning="mpiexec -genv I_MPI_THREAD_YIELD 0",
        yielding="mpiexec",
    ),
}
# fmt: off
CASES = [
    Case("spin", "", f"{{spinning}} -n 5 {CHATTY}", "busy-wait"),
    Case("openmp-per-rank", "", "{unbound} -n 2 ./hybrid 300 100000", "thread-oversubscription"),
    Case("blas-per-rank", "", "{unbound} -n 2 {python} blas.py 40", "thread-oversubscription"),
    Case("default-binding", "", "OMP_NUM_THREADS=2 {bound} -n 1 ./hybrid 12000 100000",
         "confined-threads"),
    Case("two-launches", "", two("{bound} -n 1 ./chatty 1000 200000"), "shared-cores"),
    Case("proc-bind", "", "OMP_NUM_THREADS=1 OMP_PROC_BIND=true {unbound} -n 2 ./hybrid 300 100000",
         "shared-cores"),
    Case("service-thread", "", "{unbound} -n 1 ./handoff 200000", "helper-thread-drift"),
    Case("container-quota", "", "{launch} -n 2 ./chatty 400 200000", "cpu-quota", quota=50),
    Case("wrong-launcher", "", f"{{wrong}} -n 2 {CHATTY}", "singleton-ranks"),
    Case("slow-init", "", "{sleepy} -n 2 ./hello", "slow-start"),
    Case("goodbye-to-all", "", "{tcp} --oversubscribe -n 16 ./goodbye",
         "finalize-connection-storm"),
    Case("tcp-inside-node", "", "{tcp} -n 2 ./chatty 100000 10", "slow-transport"),
    Case("one-rank-fails", "", "{unbound} -n 2 {python} bad_input.py", "failed-rank", **HANG),
    Case("one-rank-per-core", "", "{bound} -n 2 ./chatty 1000 200000"),
    Case("unbound-but-fitting", "", "{unbound} -n 2 ./chatty 1000 200000"),
    Case("oversubscribed-and-yielding", "", "{yielding} -n 5 ./chatty 3000 20000"),
    Case("threads-that-fit", "", "OMP_NUM_THREADS=2 {wide} -n 1 ./hybrid 10000 100000"),
    Case("late-writer", "", "{launch} -n 2 {python} late_writer.py", options=IMPATIENT,
         allowed=("load-imbalance",)),
]
# fmt: on


def on_each_stack(case):
    for stack, words in WORDS.items():
        try:
            yield replace(case, stack=stack, line=case.line.format(**words))
        except KeyError:
            continue


def _fixed_s(case, fix):
    """Run at once, so that both of the pair meet the machine in the same state."""
    variables = split_settings(case.line)[0] | fix["env"]
    line = shlex.join([*(f"{k}={v}" for k, v in variables.items() if v is not None), *fix["argv"]])
    return observe_case(case, line).result["wall_s"]


def judge_beside_a_neighbour(case, tally):
    """A true fault may be named too, or alone. No other cause may."""
    problems = observe_case(replace(case, **NEIGHBOUR)).problems
    kind = "faulty beside" if case.rule else "healthy beside"
    may_vanish = case.rule == "helper-thread-drift"  # with one CPU left, the pair stays together
    is_right = bool(problems or may_vanish) and set(problems) <= {"foreign-load", case.rule}
    tally[kind] += 1
    tally[kind, "right"] += is_right
    if not is_right:
        print(f"  {case.name} on {case.stack}, beside a neighbour: {problems}")


def judge_once(case, tally):
    result = observe_case(case).result
    found = (each for each in result["findings"] if each["rule"] not in case.allowed)
    problems = [each for each in found if each["severity"] == "problem"]
    first = problems[0] if problems else {"rule": None}
    kind = "faulty" if case.rule else "healthy"
    tally[kind] += 1
    tally[kind, "right"] += (is_right := first["rule"] == case.rule)
    if not is_right:
        print(f"  {case.name} on {case.stack}: {first.get('summary', 'no problem')}")
    fix = next((fix for fix in first.get("fixes", ()) if fix["argv"]), None)
    if is_right and fix and first["cost_s"] and not case.status:
        saved_s = result["wall_s"] - _fixed_s(case, fix)
        tally["cost"] += 1
        tally["cost", "right"] += (is_close := 1 / CLOSE <= saved_s / first["cost_s"] <= CLOSE)
        if not is_close:
            print(f"  {case.name} on {case.stack}: said {first['cost_s']}, saved {saved_s:.2f}")


def _row(name, tally):
    cells = [f"{tally[kind, 'right']} of {tally[kind]}" if tally[kind] else "" for kind in TARGETS]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("names", nargs="*", choices=[[], *(case.name for case in CASES)])
    options, total = parser.parse_args(), Counter()
    print("| Case | Cause | Cost | Healthy | Neighbour | Both |")
    for case in (each for each in CASES if each.name in options.names or not options.names):
        tally, variants = Counter(), list(on_each_stack(case))
        for variant in variants * options.repeats:
            judge_once(variant, tally)
        if not case.options:  # the others sleep or hang, and want no CPU
            for variant in variants * (-(-options.repeats // 5) if case.rule else options.repeats):
                judge_beside_a_neighbour(variant, tally)
        _row(case.name, tally)
        total += tally
    _row("All", total)
    sys.exit(any(total[kind, "right"] < share * total[kind] for kind, share in TARGETS.items()))


if __name__ == "__main__":
    main()
