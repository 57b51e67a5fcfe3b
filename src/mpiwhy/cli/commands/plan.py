"""mpiwhy plan: choose CPUs for the ranks of one node, and print the launch line."""

import os
import sys

from mpiwhy import wording
from mpiwhy.cli.node_options import add_node_options, count
from mpiwhy.cli.options import check_file, check_spared
from mpiwhy.cli.parser import Parser
from mpiwhy.errors import UserError
from mpiwhy.launchers import programs
from mpiwhy.predict.node import target_node
from mpiwhy.predict.plan import plan_launch, rankfile_of
from mpiwhy.recording.secrets import Secrets
from mpiwhy.report.files import write_file, write_json
from mpiwhy.report.terminal.plan import show


def _parser() -> Parser:
    parser = Parser(
        prog="mpiwhy plan",
        description="Chooses good CPUs for the ranks and threads of one node, and prints the "
        "launch line that gives them those.",
    )
    add = parser.add_argument
    add("--ranks", type=count, required=True, metavar="N", help="how many ranks run on the node")
    purpose = "how many threads each rank has (default: as many as its share of the cores)"
    add("--threads", type=count, metavar="K", help=purpose)
    add_node_options(parser, f"print only the line for {wording.series(programs.NAMES, 'or')}")
    add("--rankfile", metavar="FILE", help="put the ranks' CPUs in this file, for Open MPI")
    add("program", nargs="*", metavar="-- PROGRAM", help="what to put at the end of the line")
    return parser


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    check_file("--json", options.json)
    for option, path in ("--json", options.json), ("--rankfile", options.rankfile):
        check_spared(option, path, options.topology, "the topology")
    node = target_node(options.topology, options.cpus, options.quota)
    result, machine = plan_launch(
        node,
        ranks=options.ranks,
        threads=options.threads,
        launcher=options.launcher,
        rankfile=options.rankfile,
        program=Secrets(os.environ).in_words(options.program),
    )
    if path := options.rankfile:
        text = rankfile_of(result, node, path)
        try:
            write_file(text.encode(), path)
        except OSError as error:
            problem = f"Could not write {path}: {error.strerror}."
            raise UserError(problem, "Name another.") from error
    if options.json != "-":
        show(result, machine, bool(options.program), sys.stdout)
    if options.json:
        write_json(result, options.json)
    return 0
