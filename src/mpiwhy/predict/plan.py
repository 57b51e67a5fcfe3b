"""What `plan` says, as JSON and in the terminal."""

from collections.abc import Sequence

from msgspec import Struct

from mpiwhy import wording
from mpiwhy.libraries import mpi
from mpiwhy.libraries.mpi import Software
from mpiwhy.placement.plan_lines import Line as LaunchLine
from mpiwhy.placement.planner import Plan
from mpiwhy.report.terminal import node_map as node_picture
from mpiwhy.report.terminal.node_map import MachineResult, Placed
from mpiwhy.report.terminal.widgets import Line, paragraph, printable_lines
from mpiwhy.results.run import FORMAT, Version
from mpiwhy.topology.machine import Machine


class Spelling(Struct):
    launcher: Version
    env: dict[str, str]
    argv: list[str]
    uses_masks: bool


class PlanResult(Struct):
    format: int
    machine: MachineResult
    placement: list[Placed]
    yields: bool
    launcher: Version  # with `env` and `argv`, the first of the spellings
    env: dict[str, str]
    argv: list[str]
    spellings: list[Spelling]
    notes: list[str]


def _notes(
    machine: Machine, plan: Plan, threads: int | None, lines: Sequence[LaunchLine]
) -> list[str]:
    notes, ranks, quota = [], len(plan.slots), machine.quota_cpus
    if threads and plan.threads < threads:
        limit = "quota" if quota and quota < len(machine.allowed) else "CPUs"
        notes.append(
            f"{ranks * threads:,} threads would exceed the {limit}, so a rank gets {plan.threads}."
        )
    if quota and quota < min(ranks, len(machine.allowed)):
        notes.append(
            f"The quota would throttle {wording.count(ranks, 'busy rank')}; use fewer or raise it."
        )
    if plan.yields:
        notes.append("There are more ranks than cores, so they yield while they wait.")
        notes += [
            f"{line.launcher} has no working switch for that; "
            "use fewer ranks, `mpiwhy --cure`, or MPICH 5."
            for line in lines
            if line.launcher.name == "mpich" and not mpi.yield_switch(line.launcher)
        ]
    elif ranks * plan.threads > len(machine.usable_cores):
        notes.append("There are more threads than cores, so some run on sibling hardware threads.")
    return notes


def plan_result(
    machine: Machine,
    plan: Plan,
    threads: int | None,
    lines: Sequence[LaunchLine],
    program: list[str],
) -> PlanResult:
    spellings = [
        Spelling(Version(*line.launcher), line.env, line.argv + program, line.uses_masks)
        for line in lines
    ]
    return PlanResult(
        FORMAT,
        node_picture.machine_result(machine),
        node_picture.placement_of((slot.rank, slot.cpus, slot.threads) for slot in plan.slots),
        plan.yields,
        spellings[0].launcher,
        spellings[0].env,
        spellings[0].argv,
        spellings,
        _notes(machine, plan, threads, lines),
    )


def layout(result: PlanResult, machine: Machine, ending: str, width: int) -> list[Line]:
    """`ending` stands for the program, if none was given."""
    ranks = wording.count(len(result.placement), "rank")
    threads = wording.count(result.placement[0].threads or 1, "thread")
    lines: list[Line] = [
        [
            (f"mpiwhy: {ranks} of {threads}", "bold"),
            (f" ({node_picture.in_words(result.machine)})", ""),
        ],
        [],
        *node_picture.picture(machine, result.placement, width),
        [],
        *node_picture.rank_table(result.placement),
    ]
    for note in result.notes:
        lines += paragraph(note, width)
    for each in result.spellings:
        lines += [
            [],
            [(f"{Software(each.launcher.name, each.launcher.version)}:", "bold")],
            [("  ", ""), (wording.shell_line(each.argv, each.env) + ending, "green")],
        ]
    return printable_lines(lines)
