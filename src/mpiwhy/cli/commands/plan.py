"""mpiwhy plan: a placement for one node, spelled for a launcher."""

import os
import sys
from dataclasses import replace

from mpiwhy.agent.limits import identify_launchers
from mpiwhy.cli.node_options import add_node_options, count, node_of
from mpiwhy.cli.options import check_file, check_spared
from mpiwhy.cli.parser import Parser
from mpiwhy.errors import UserError
from mpiwhy.libraries.mpi import Software
from mpiwhy.placement.plan_lines import COMMANDS, NEWEST, line_for, rankfile_text
from mpiwhy.placement.planner import Plan, plan_node
from mpiwhy.predict import plan as planned
from mpiwhy.recording.secrets import Secrets
from mpiwhy.report.files import write_file
from mpiwhy.report.json import write_json
from mpiwhy.report.terminal.widgets import write
from mpiwhy.topology.machine import Machine

_INSTALLED_AS = ("mpirun", "mpiexec", "mpirun.openmpi", "mpiexec.mpich", "mpiexec.hydra")
_SPELLED = [*(Software(*each) for each in NEWEST.items()), Software("openmpi", "4")]


def _parser() -> Parser:
    parser = Parser(
        prog="mpiwhy plan",
        description="Places ranks and threads on one node, and prints the launch line for that.",
    )
    add = parser.add_argument
    add("--ranks", type=count, required=True, metavar="N", help="the ranks on the node")
    add(
        "--threads", type=count, metavar="K", help="in each rank; by default its share of the cores"
    )
    add_node_options(parser, "openmpi, mpich, mvapich, intel or srun; by default all")
    add("--rankfile", metavar="FILE", help="write an Open MPI rankfile, and use it in the line")
    add("program", nargs="*", metavar="-- PROGRAM", help="what to put at the end of the line")
    return parser


def _launchers(asked: Software | None) -> dict[Software, str]:
    """With the command for each. What is installed comes first, and stands for its like."""

    def kind(software: Software) -> tuple[str, bool]:
        return software.name, software.name == "openmpi" and software.release >= (5,)

    if asked and asked.name == "openmpi" and asked.release[:1] not in ((), (4,), (5,)):
        raise UserError(f"mpiwhy has no flags for {asked}.", "Name openmpi-4 or openmpi-5.")
    installed = identify_launchers(_INSTALLED_AS, os.environ)
    found: dict[tuple[str, bool], tuple[Software, str]] = {}
    for software, command in [
        *((software, command) for command, software in installed.items()),
        *((software, COMMANDS[software.name]) for software in _SPELLED),
    ]:
        found.setdefault(kind(software), (software, command))
    if not asked:
        return dict(found.values())
    if asked.name == "mvapich":  # it has a line only if it is installed or asked for
        found.setdefault(kind(asked), (asked, "mpiexec"))
    if asked.version:
        return {asked: found[kind(asked)][1]}
    like = {
        software: command for software, command in found.values() if software.name == asked.name
    }
    return {s: command for s, command in like.items() if s in installed.values()} or like


def _write_rankfile(path: str, machine: Machine, plan: Plan) -> None:
    text = rankfile_text(machine, [slot.cpus for slot in plan.slots])
    if text is None or ":" in path:
        raise UserError(
            "A rankfile needs whole cores for each rank, and a name with no colon.",
            "Leave --rankfile out; the line then carries the masks.",
        )
    try:
        write_file(text.encode(), path)
    except OSError as error:
        raise UserError(f"Could not write {path}: {error.strerror}.", "Name another.") from error


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    check_file("--json", options.json)
    for option, path in ("--json", options.json), ("--rankfile", options.rankfile):
        check_spared(option, path, options.topology, "the topology")
    within_cpuset, mask = node_of(options)
    machine = replace(within_cpuset, allowed=mask)
    plan = plan_node(machine, options.ranks, options.threads)
    launchers = _launchers(options.launcher)
    if options.rankfile:  # it counts the cores that Open MPI sees
        _write_rankfile(options.rankfile, within_cpuset, plan)
    lines = [line_for(machine, plan, *each, options.rankfile) for each in launchers.items()]
    program = Secrets(os.environ).in_words(options.program)
    result = planned.plan_result(machine, plan, options.threads, lines, program)
    if options.json != "-":
        ending = "" if options.program else " ./app"
        write(lambda width, _: planned.layout(result, machine, ending, width), sys.stdout)
    if options.json:
        write_json(result, options.json)
    return 0
