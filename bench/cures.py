"""What the printed fixes gain, beside the cost that mpiwhy stated."""

import statistics

from bench.pairs import wall_s
from tests.cases import FAULTS
from tests.support.jobs import environment, split_settings
from tests.support.running_cases import observe_case, prepare, surroundings

PAIRS = 3


def cures():
    print("| Case | As given | Fixed | Speed-up | Stated cost / saving |\n|---|---|---|---|---|")
    for case in FAULTS:
        if not case.fix or case.lab or case.note or case.rule == "singleton-ranks":
            continue
        finding = observe_case(case).first
        stack, fix = prepare(case), finding["fixes"][0]
        variables, words = split_settings(case.line)
        lines = [(words, variables), (fix["argv"], variables | fix["env"])]
        with surroundings(case, stack):
            pairs = [
                [
                    wall_s(argv, env=environment(stack, env), cwd=stack.directory)
                    for argv, env in lines
                ]
                for _ in range(PAIRS)
            ]
        given, fixed = map(statistics.median, zip(*pairs, strict=True))
        speedup = statistics.median(slow / fast for slow, fast in pairs)
        stated = finding["cost_s"] / (given - fixed)
        print(f"| {case.name} | {given:.2f} s | {fixed:.2f} s | {speedup:.1f} | {stated:.2f} |")
