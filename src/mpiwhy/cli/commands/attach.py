"""mpiwhy attach: watch a job that is already running on this node."""

import math

from mpiwhy.agent.attach import attach
from mpiwhy.cli.main import say
from mpiwhy.cli.options import add_json, add_out, check_destinations
from mpiwhy.cli.output import deliver
from mpiwhy.cli.parser import Parser
from mpiwhy.recording.reader import read_files
from mpiwhy.recording.store import files_of_run
from mpiwhy.report.terminal.run import show
from mpiwhy.results.run import diagnose


def main(arguments: list[str]) -> int:
    parser = Parser(
        prog="mpiwhy attach",
        description="Watches the ranks that a running job has on this node, without stopping or "
        "changing them, and prints a report. Ctrl-C ends the watching, and not the job.",
    )
    add = parser.add_argument
    add("pid", metavar="PID", type=int, help="the process id of mpirun, its script, or a rank")
    add("--seconds", metavar="N", type=float, default=5.0, help="how long to watch (default: 5)")
    add_json(parser)
    add_out(parser)
    options = parser.parse_args(arguments)
    if not 1 <= options.seconds < math.inf:
        parser.error("--seconds must be 1 or more")
    check_destinations(options.json, options.out)
    writer, directory = attach(options.pid, options.seconds, options.out)
    recording = read_files(files_of_run(directory, writer.node.run_id), writer.in_memory())
    result = diagnose(recording, None if writer.failure else directory)
    if writer.failure:
        say(f"the recording was lost ({directory}: {writer.failure.strerror})")
    deliver(result, show, options.json)
    return 0
