"""The report of `mpiwhy plan`: where the ranks go, and the line for each launcher."""

from typing import TextIO

from mpiwhy import wording
from mpiwhy.report.phrases.environment import software_name
from mpiwhy.report.terminal import node_map
from mpiwhy.report.terminal.widgets import Line, command_line, heading, paragraph, write
from mpiwhy.results.schemas.plan import PlanResult
from mpiwhy.topology.machine import Machine


def layout(result: PlanResult, machine: Machine, has_program: bool, width: int) -> list[Line]:
    ranks = wording.count(len(result.placement), "rank")
    threads = wording.count(result.placement[0].threads or 1, "thread")
    each = " each" if len(result.placement) > 1 else ""
    lines = [heading(f"{ranks} with {threads}{each}", "", f" ({node_map.summary(result.machine)})")]
    lines += [[], *node_map.picture(machine, result.placement, width)]
    lines += [[], *node_map.rank_table(result.placement)]
    for note in result.notes:
        lines += paragraph(note, width)
    for line in result.spellings:
        command = wording.shell_line(line.argv if has_program else [*line.argv, "./app"], line.env)
        lines += [[], [(f"{software_name(line.launcher)}:", "bold")], command_line(command, 2)]
    return lines


def show(result: PlanResult, machine: Machine, has_program: bool, stream: TextIO) -> None:
    write(lambda width: layout(result, machine, has_program, width), stream)
