"""Plans the ranks and threads of one node, and writes the plan as a line for each launcher."""

import os
from dataclasses import replace

from mpiwhy import wording
from mpiwhy.errors import UserError
from mpiwhy.libraries import mpi
from mpiwhy.libraries.mpi import Software
from mpiwhy.placement import plan_lines
from mpiwhy.placement.planner import Plan, plan_node
from mpiwhy.predict.node import TargetNode, identify_launchers
from mpiwhy.results.run import Version
from mpiwhy.results.schemas.plan import PlannedLine, PlanResult, machine_result, placement_of
from mpiwhy.topology.machine import Machine


def _notes(
    machine: Machine, plan: Plan, threads: int | None, lines: list[plan_lines.Line]
) -> list[str]:
    notes, ranks, quota = [], len(plan.masks), machine.quota_cpus
    if threads and plan.threads < threads:
        limit = "CPU quota" if quota and quota < len(machine.allowed) else "number of CPUs"
        asked = f"{ranks * threads:,} threads"
        notes.append(f"{asked} would exceed the {limit}, so each rank gets {plan.threads}.")
    if quota and quota < min(ranks, len(machine.allowed)):
        notes.append(
            f"The CPU quota is too small for {wording.count(ranks, 'busy rank')}, which would be "
            "paused again and again. Use fewer ranks, or raise the quota."
        )
    if plan.yields:
        notes.append("There are more ranks than cores, so a rank gives up its CPU while it waits.")
        notes += [
            f"{line.launcher} has no working switch for that. Use fewer ranks, `mpiwhy --cure`, "
            f"or {library.title} {library.first_to_yield.removesuffix('.0')}."
            for line in lines
            if (library := mpi.library_of(line.launcher)).first_to_yield
            and not library.yield_switch
        ]
    elif ranks * plan.threads > len(machine.usable_cores):
        notes.append("There are more threads than cores, so some cores run more than one thread.")
    return notes


def plan_launch(
    node: TargetNode,
    *,
    ranks: int,
    threads: int | None,
    launcher: Software | None,
    rankfile: str | None,
    program: list[str],
) -> tuple[PlanResult, Machine]:
    """And the machine as the job would have it. The lines name `rankfile`, if they can use it."""
    machine = replace(node.machine, allowed=node.mask)
    plan = plan_node(machine, ranks, threads)
    installed = identify_launchers(plan_lines.INSTALLED_AS, os.environ)
    launchers = plan_lines.choose_launchers(launcher, installed)
    lines = [plan_lines.line_for(machine, plan, *each, rankfile) for each in launchers.items()]
    spellings = [
        PlannedLine(Version(*line.launcher), line.env, line.argv + program, line.uses_masks)
        for line in lines
    ]
    result = PlanResult(
        machine=machine_result(machine),
        placement=placement_of((rank, mask, plan.threads) for rank, mask in enumerate(plan.masks)),
        yields=plan.yields,
        launcher=spellings[0].launcher,
        env=spellings[0].env,
        argv=spellings[0].argv,
        spellings=spellings,
        notes=_notes(machine, plan, threads, lines),
    )
    return result, machine


def rankfile_of(result: PlanResult, node: TargetNode, path: str) -> str:
    """It counts the cores that the launcher sees, which are those of the cpuset."""
    masks = [frozenset(each.cpus or ()) for each in result.placement]
    text = plan_lines.rankfile_text(node.machine, masks)
    if text is None or ":" in path:
        raise UserError(
            "A rankfile needs whole cores for each rank, and a name with no colon.",
            "Leave --rankfile out; the launch line then lists the CPUs itself.",
        )
    return text
