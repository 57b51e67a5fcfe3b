"""mpiwhy attach: watch a job that is already running on this node."""

import math
import sys

from mpiwhy.agent.attach import attach
from mpiwhy.cli.main import say
from mpiwhy.cli.options import add_json, add_out, check_destinations
from mpiwhy.cli.parser import Parser
from mpiwhy.recording.reader import read_run
from mpiwhy.report.files import write_json
from mpiwhy.report.terminal.run import show
from mpiwhy.results.run import diagnose


def main(arguments: list[str]) -> int:
    parser = Parser(
        prog="mpiwhy attach",
        description="Watches the ranks that a running job has on this node, without stopping or "
        "changing them, and prints a report. Ctrl-C reports early.",
    )
    parser.add_argument(
        "pid", metavar="PID", type=int, help="of the launcher, its script, or a rank"
    )
    parser.add_argument(
        "--seconds", metavar="N", type=float, default=5.0, help="how long to watch (default: 5)"
    )
    add_json(parser)
    add_out(parser)
    options = parser.parse_args(arguments)
    if not 1 <= options.seconds < math.inf:
        parser.error("--seconds must be 1 or more")
    check_destinations(options.json, options.out)
    writer, directory = attach(options.pid, options.seconds, options.out)
    recording = read_run(directory, writer.node.run_id, writer.in_memory())
    result = diagnose(recording, None if writer.failure else directory)
    if options.json != "-":
        show(result, sys.stdout)
    if writer.failure:
        say(f"the recording was lost ({directory}: {writer.failure.strerror})")
    if options.json:
        write_json(result, options.json)
    return 0
