"""mpiwhy read: fold a job's log, or judge the text of `perf sched timehist`."""

import argparse
import gc
import os
import sys

from mpiwhy.cli.gate_options import add_gate_options, policy_of
from mpiwhy.errors import UserError
from mpiwhy.logs.files import read_file
from mpiwhy.logs.timehist import Trace
from mpiwhy.report.json_file import write_json
from mpiwhy.report.reading import reading_of_log, reading_of_trace
from mpiwhy.report.reading_terminal import show


def _check_destination(json_path: str, path: str) -> None:
    if os.path.exists(json_path) and os.path.exists(path) and os.path.samefile(json_path, path):
        raise UserError(f"--json {json_path} would overwrite the input.", "Name another file.")
    if os.path.isdir(json_path) or not os.path.isdir(os.path.dirname(json_path) or "."):
        raise UserError(f"--json {json_path}: not a file in an existing directory.", "Name one.")


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="mpiwhy read",
        description="Folds the repeated messages of a job's log and counts them by rank. Given "
        "the text of `perf sched timehist`, or an excerpt, says where each thread ran.",
        allow_abbrev=False,
    )
    parser.add_argument("file", metavar="FILE", help="the log or the trace; - for stdin")
    parser.add_argument(
        "--json", metavar="FILE", help="also write the result as JSON; - for stdout"
    )
    add_gate_options(parser, for_a_run=False)
    options = parser.parse_args(arguments)
    policy = policy_of(vars(options), {})
    if options.json not in (None, "-"):
        _check_destination(options.json, options.file)
    gc.disable()  # folding makes millions of lists, and no cycle
    content = read_file(options.file)
    reading = reading_of_trace(content) if isinstance(content, Trace) else reading_of_log(content)
    if options.json != "-":
        show(reading, sys.stdout)
    if policy:
        from mpiwhy.cli.gating import gate_without_a_run

        gate_without_a_run(policy, reading, reading.rules, options)
    if options.json:
        write_json(reading, options.json)
    return 0 if all(gate.passed for gate in reading.gates) else 1
