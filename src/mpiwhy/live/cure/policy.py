"""Chooses moves for the causes that the model finds in a node's latest window."""

from collections import Counter
from collections.abc import Iterator, Mapping

from mpiwhy.agent.tracked_process import TrackedProcess
from mpiwhy.analysis import thresholds
from mpiwhy.analysis.contention import Cause, Contention
from mpiwhy.analysis.sched import spins_without_yielding
from mpiwhy.analysis.smt import find_smt_contention
from mpiwhy.analysis.wakeups import find_pair
from mpiwhy.cpulist import parse_cpus
from mpiwhy.launchers import programs
from mpiwhy.launchers.srun import launcher
from mpiwhy.live.cure import actions
from mpiwhy.live.cure.actions import Move
from mpiwhy.model.run import Cpus, Rank
from mpiwhy.placement.planner import plan_node
from mpiwhy.rules.context import RuleContext
from mpiwhy.topology.machine import machine_of

_MISPLACED = (Cause.PINNED_RANKS, Cause.CONFINED_THREADS, Cause.SIBLINGS)
_CROWDED = (Cause.SURPLUS_RANKS, Cause.SURPLUS_THREADS)


def given_cpus(rank: Rank) -> Cpus:
    """Where Slurm grants CPUs and no cpuset names them, only the masks that it gave are sure."""
    node, process = rank.node, rank.process
    cpus = node.cpus & (parse_cpus(process.cpuset or "") or node.cpus)
    if rank.job.launcher_cpus and not programs.is_srun(rank.job.launch.executable):
        cpus &= rank.job.launcher_cpus  # a `taskset` in the command
    if (granted := launcher.cpus_granted(process.settings)) and granted < len(cpus):
        return cpus & frozenset().union(*(parse_cpus(r.launched_cpus) for r in rank.job.ranks))
    return cpus


def _is_running(rank: Rank) -> bool:
    """Init and Finalize are brief, and not like the rest."""
    times = rank.latest.timestamps
    return not rank.uses_mpi or bool(times.init_left and not times.finalize_entered)


def _spread(contention: Contention, watched: Mapping[int, TrackedProcess]) -> Move | None:
    interval, ranks = contention.interval, contention.ranks
    given = frozenset.intersection(*map(given_cpus, ranks))
    idle = frozenset(cpu for cpu in given if interval.idle.get(cpu, 0.0) > thresholds.IDLE_CPUS)
    own = frozenset().union(*(usage.cpus for usage in contention.usages))
    # A thread that was born in the window is only partly counted, and looks like a neighbour.
    began = [thread.born for rank in ranks for thread in rank.threads]
    began += [rank.timestamps.init_left or 0.0 for rank in ranks]
    if not idle - contention.cpus or max(began) > interval.start:
        return None
    busy = max(Counter(usage.rank for usage in contention.usages).values())
    if contention.cause is Cause.FOREIGN_LOAD:  # the neighbour may be on the move too
        masks = dict.fromkeys(ranks, (own | idle) & given)
    else:
        machine = machine_of(interval.node.topology, (own | idle) & given)
        slots = plan_node(machine, len(ranks), busy).slots
        masks = {rank: slot.cpus for rank, slot in zip(ranks, slots, strict=True)}
    return actions.spreading({watched[r.latest.process.number]: m for r, m in masks.items()}, busy)


def _is_pinned_beside_a_neighbour(contention: Contention) -> bool:
    own = frozenset().union(*(usage.cpus for usage in contention.usages))
    return (
        contention.cause is Cause.FOREIGN_LOAD
        and own == contention.cpus
        and own < contention.allowed
    )


def _for_pools(contention: Contention, watched: Mapping[int, TrackedProcess]) -> Move | None:
    """Only for more threads than CPUs: two that met on one core, as the agent woke, soon part."""
    started = max(usage.rank.timestamps.init_left or 0.0 for usage in contention.present)
    wanted = sum(usage.demand for usage in contention.present)
    if (
        wanted < len(contention.allowed) + actions.SURPLUS_CPUS
        or started > contention.interval.start
    ):
        return None
    ranks = dict.fromkeys(usage.rank for usage in contention.usages if usage.thread.pool.computes)
    processes = [watched[rank.latest.process.number] for rank in ranks]
    return actions.letting_pools_sleep(processes, len(contention.allowed))


def _for_queueing(
    scene: RuleContext, watched: Mapping[int, TrackedProcess]
) -> Iterator[Move | None]:
    for contention in scene.episodes + find_smt_contention(scene.run, scene.window):
        is_costly = contention.cost_s > thresholds.MATERIAL_SHARE * contention.interval.seconds
        if not is_costly or not all(map(_is_running, contention.ranks)):
            continue
        if contention.cause in _MISPLACED or _is_pinned_beside_a_neighbour(contention):
            yield _spread(contention, watched)
        elif contention.cause in _CROWDED and (move := _for_pools(contention, watched)):
            yield move
        elif contention.cause in _CROWDED and spins_without_yielding(contention.usages):
            # Also those that sleep just now: their turn to spin will come.
            jobs = {rank.job for rank in contention.ranks}
            ranks = [rank for job in jobs for rank in job.ranks if rank.uses_mpi]
            processes = [watched[rank.latest.process.number] for rank in ranks]
            spinning = [
                each for each in processes if each.memory and not each.memory.control().idle
            ]
            yield actions.yielding(spinning) if spinning else None


def _for_hand_offs(scene: RuleContext, watched: Mapping[int, TrackedProcess]) -> Iterator[Move]:
    for node in scene.run.nodes:
        masks = [parse_cpus(t.total.cpus) for rank in node.ranks for t in rank.threads if t.main]
        taken = {core for core in node.cores for mask in masks if mask <= core}
        for rank in filter(_is_running, node.ranks):
            pair = find_pair(rank, scene.window)
            if not pair or pair.cost_s < thresholds.MATERIAL_SHARE * pair.seconds:
                continue
            threads, caller = rank.latest.threads, pair.caller.total
            usable = parse_cpus(caller.cpus) & given_cpus(rank)
            free = [core for core in node.cores if core & usable and core not in taken]
            if free and pair.caller in threads and pair.helper in threads:
                taken.add(core := max(free, key=lambda each: caller.cpu in each))
                lanes = threads.index(pair.caller), threads.index(pair.helper)
                process = watched[rank.latest.process.number]
                yield actions.pairing(process, lanes, core & usable, pair.has_other_busy_threads)


def prescribe(scene: RuleContext, watched: Mapping[int, TrackedProcess]) -> list[Move]:
    """`watched` is by process number. One kind at a time, as each changes what the next sees."""
    return list(filter(None, _for_queueing(scene, watched))) or list(_for_hand_offs(scene, watched))
