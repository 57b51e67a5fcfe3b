"""What only the launches of a script together show."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mpiwhy import wording
from mpiwhy.analysis import thresholds
from mpiwhy.cpulist import Cpus
from mpiwhy.errors import MEASURE_IT
from mpiwhy.launchers.context import LaunchContext
from mpiwhy.launchers.launch import Remedy
from mpiwhy.placement.in_front import read_front
from mpiwhy.placement.predict import launch_of
from mpiwhy.predict.scripts.launch import Judged
from mpiwhy.recording.records import Gap
from mpiwhy.rules.finding import Finding, Fix
from mpiwhy.rules.fixes import launch_fixes
from mpiwhy.rules.script_mistakes import (
    IDLE_GPUS,
    UNUSED_ALLOCATION,
    launches_on_same_cpus,
    unused_tasks,
)
from mpiwhy.schedulers.allocation import Allocation


class Crowd(NamedTuple):
    """Launches that bind their ranks to the same CPUs at the same time."""

    finding: Finding
    fixes: list[tuple[Judged, Fix]]  # all of them together are the cure


class _Invocation(NamedTuple):
    command: list[str]
    settings: Mapping[str, str]


def _unbound(judged: Judged) -> list[Fix]:
    assert judged.software
    command, machine = judged.result.command, judged.machine
    at = len(command) - len(read_front(command)[0].rest)
    site = LaunchContext(machine, machine.allowed, env=judged.command.state.environment)
    launch = launch_of(command[at:], judged.software, site, place=at)
    return launch_fixes(
        _Invocation(command, launch.caller_settings), [(launch, Remedy(unbind=True))]
    )


def _demand(group: Sequence[Judged]) -> Counter[Cpus]:
    demand: Counter[Cpus] = Counter()
    for judged, times in Counter(group).items():
        for rank in judged.result.placement:
            demand[frozenset(rank.cpus or ())] += times * (rank.threads or 1)
    return demand


def _within(demand: Counter[Cpus], mask: Cpus) -> int:
    return sum(threads for other, threads in demand.items() if other <= mask)


def _crowd(group: Sequence[Judged]) -> Crowd | None:
    demand, allowed = _demand(group), group[-1].machine.allowed
    alone = [_demand([judged]) for judged in dict.fromkeys(group)]
    inside = {mask: _within(demand, mask) for mask in demand}
    shared = [mask for mask in demand if inside[mask] > max(_within(each, mask) for each in alone)]
    worst = max(shared, key=lambda mask: inside[mask] / len(mask), default=None)
    if not worst or inside[worst] <= len(worst):
        return None
    has_room = demand.total() <= len(allowed)
    distinct = {judged.line: judged for judged in group}.values()
    fixes = [(judged, fix) for judged in distinct for fix in _unbound(judged) if fix.argv]
    load = (inside[worst], len(worst)) if has_room else (demand.total(), len(allowed))
    finding = launches_on_same_cpus([each.line for each in group], *load, has_room)
    return Crowd(finding, fixes if has_room else [])


def crowds(groups: Sequence[Sequence[Judged]]) -> Iterator[tuple[Judged, Crowd | Gap]]:
    """`groups`: the launches that run at one time. Each result comes with the last of them."""
    for group in groups:
        results = [judged.result for judged in group]
        has_masks = all(each.placement and each.placement[0].cpus for each in results)
        if has_masks and not any(judged.is_step for judged in group):
            if len({each.host for each in results}) == 1 and (crowd := _crowd(group)):
                yield group[-1], crowd
        else:
            lines = wording.numbered("line", {judged.line for judged in group})
            cause = "each was judged by itself, and one may have to wait for the CPUs of another"
            yield group[-1], Gap(f"how the launches of {lines} run side by side", cause, MEASURE_IT)


def keep_idle_gpus(launches: Sequence[Judged]) -> None:
    """A small launch beside one that may use all the GPUs leaves none of them idle for long."""
    rules = [{finding.rule for finding in each.result.findings} for each in launches]
    if not all(IDLE_GPUS in each for each in rules):
        for result in (each.result for each in launches):
            result.findings = [each for each in result.findings if each.rule != IDLE_GPUS]


def keep_unused_allocation(launches: Sequence[Judged], is_sure: bool) -> None:
    """Cores are unused only if every launch leaves them so, and then that is said once, of the
    largest. `is_sure`: the launches run in turn, and are all that computes in the allocation."""
    unused = [
        [f for f in each.result.findings if f.cause == UNUSED_ALLOCATION] for each in launches
    ]
    largest = max(launches, key=lambda each: each.result.ranks or 0, default=None)
    for judged, found in zip(launches, unused, strict=True):
        if not (is_sure and all(unused) and judged is largest):
            judged.result.findings = [f for f in judged.result.findings if f not in found]


def note_unused_tasks(launches: Sequence[Judged], allocation: Allocation) -> None:
    """Where nothing tells of threads. A single rank is the usual way to start a threaded tool."""
    results = [each.result for each in launches]
    if not allocation.counts_tasks or allocation.gpus or any(each.cpus_asked for each in launches):
        return
    if any(not r.placement or r.placement[0].threads or r.findings for r in results):
        return
    largest, tasks = max(results, key=lambda each: each.ranks or 0), sum(allocation.slots)
    if 1 < (ranks := largest.ranks or 0) <= (1 - thresholds.IDLE_ALLOCATION_SHARE) * tasks:
        largest.findings.append(unused_tasks(ranks, tasks))
