"""A description numbers the hardware threads of a core in a row, and most real nodes do not. That
matters to a line that lists CPUs by their numbers."""

import re
from collections.abc import Callable

from mpiwhy import wording
from mpiwhy.predict.node import TargetNode, target_node
from mpiwhy.recording.records import Gap
from mpiwhy.results.schemas.check import CheckResult
from mpiwhy.rules.base import Tag
from mpiwhy.rules.registry import has_tag


def numbering_gaps(
    description: str,
    node: TargetNode,
    result: CheckResult,
    check: Callable[[TargetNode], CheckResult],
) -> list[Gap]:
    """For the findings that the other usual numbering would not bring."""
    machine = node.machine
    rules = {each.rule for each in result.findings if has_tag(each.rule, Tag.NEEDS_MASKS)}
    if not (rules and re.search(r"\bpu:\d+$", description.strip())):
        return []
    cores, threads = len(machine.cores), len(machine.cores[0])
    if threads == 1 or machine.allowed != machine.cpus:
        return []
    indexes = f"(indexes={threads}*{cores}:1*{threads})"
    other = check(target_node(description.strip() + indexes, None, machine.quota_cpus))
    if not other.placement or not (lost := rules - {each.rule for each in other.findings}):
        return []
    cause = (
        f"the description makes CPUs 0 and 1 one core. If those are CPUs 0 and {cores}, as on most "
        f"x86 nodes, there is no {wording.series(sorted(lost), 'or')}"
    )
    step = f"Give the node's own file, or end the description with `pu:{threads}{indexes}`."
    return [Gap("how the node numbers its CPUs", cause, step)]
