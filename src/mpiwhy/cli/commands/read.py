"""mpiwhy read: fold a job's log, or judge the text of `perf sched timehist`."""

import gc
import os
import sys

from mpiwhy.cli.gate_options import add_gate_options, policy_of
from mpiwhy.cli.options import add_json, check_file, check_spared
from mpiwhy.cli.parser import Parser
from mpiwhy.logs.files import read_file
from mpiwhy.logs.timehist import SchedTrace
from mpiwhy.recording.secrets import Secrets
from mpiwhy.report.files import write_json
from mpiwhy.report.terminal.read import show
from mpiwhy.results.read import reading_of_log, reading_of_trace, rules_for


def main(arguments: list[str]) -> int:
    parser = Parser(
        prog="mpiwhy read",
        description="Says whether a job's log shows a failure, and folds its repeated messages by "
        "rank. Given the text of `perf sched timehist`, or an excerpt, says where each thread "
        "ran.",
    )
    parser.add_argument("file", metavar="FILE", help="the log or the trace; - for stdin")
    add_json(parser)
    add_gate_options(parser, for_a_run=False)
    options = parser.parse_args(arguments)
    policy = policy_of(vars(options), {})
    check_file("--json", options.json)
    check_spared("--json", options.json, options.file, "the input")
    gc.disable()  # folding makes millions of lists, and no cycle
    content = Secrets(os.environ).masked(read_file(options.file))
    reading = (
        reading_of_trace(content) if isinstance(content, SchedTrace) else reading_of_log(content)
    )
    if options.json != "-":
        show(reading, sys.stdout)
    if policy:
        from mpiwhy.cli.output import gate_without_a_run

        gate_without_a_run(policy, reading, rules_for(reading), options, reading.failure)
    if options.json:
        write_json(reading, options.json)
    return 0 if all(gate.passed for gate in reading.gates) else 1
