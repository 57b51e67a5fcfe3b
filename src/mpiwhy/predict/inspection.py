"""Reads a live rank and its siblings from /proc, and judges their layout. Nothing is recorded."""

import os
from collections.abc import Mapping
from dataclasses import replace

from mpiwhy.agent import attach
from mpiwhy.agent.agent import describe_node
from mpiwhy.agent.collectors.base import Collector, Collectors, Context
from mpiwhy.agent.collectors.launcher_info import LauncherInfoCollector
from mpiwhy.agent.recorder import Recorder
from mpiwhy.agent.tracker import Tracker
from mpiwhy.cpulist import parse_cpus
from mpiwhy.launchers.identity import LOCAL_SIZE_VARIABLES, identify
from mpiwhy.libraries import mpi, pool_sizes, thread_pools
from mpiwhy.linux import procfs
from mpiwhy.model.build.run import build_run
from mpiwhy.model.run import Cpus, Rank, Run
from mpiwhy.phases import Timestamp
from mpiwhy.placement.predict import LocalRank
from mpiwhy.recording.reader import Recording, Stream
from mpiwhy.rules.finding import Finding
from mpiwhy.rules.predicted_node import PredictedNode
from mpiwhy.rules.registry import predict
from mpiwhy.topology.machine import Machine, machine_of


def _snapshot(pid: int) -> tuple[Run, float | None]:
    """The launch around that process, and its quota."""
    root = attach.root_of(pid)
    start, env = attach.start_of(root, is_rank=root == pid)
    ranks = attach.ranks_of(root, env) if root != pid else []
    ranks = ranks or (attach.slurm_tasks(pid) if identify(procfs.environ(pid), {}) else [])
    stream, node = Stream(), describe_node("", root)
    context = Context(node=node, recorder=Recorder(stream.add), env=env or procfs.environ(pid))
    collectors = Collectors(context, [LauncherInfoCollector])
    tracker = Tracker(context, collectors)
    if not start.argv and (job := procfs.environ(pid).get("SLURM_JOB_ID")):
        start.settings = {"SLURM_JOB_ID": job}  # so that only the allocation's CPUs count
    stream.add(node)
    stream.add(start)
    try:
        for each in dict.fromkeys([*map(_innermost, ranks), pid]):
            tracker.admit_without_probe(each)
        own = context.table.processes[pid].status
        own.moments[Timestamp.INIT_ENTERED] = procfs.now()  # so that it counts with no launcher too
        tracker.read_all(procfs.now())
        quota = context.table.cgroups.tightest_quota()
        collectors.call(Collector.finish)
    finally:
        tracker.close()
        context.events.close()
    return build_run(Recording([stream], [])), quota


def _innermost(pid: int) -> int:
    """The MPI program behind a rank's wrappers."""
    family = [pid, *procfs.descendants(pid)]
    return next((each for each in family if mpi.library_among(procfs.code_files(each))), pid)


def _cpus(rank: Rank) -> Cpus:
    return parse_cpus(rank.process.cpus).union(*(parse_cpus(t.total.cpus) for t in rank.threads))


def _local_rank(
    rank: Rank, machine: Machine, linked: list[thread_pools.Pool], launched: Cpus | None
) -> LocalRank:
    """`launched` is the caller's mask before OpenMP narrowed it, where that is known."""
    cpus, settings = _cpus(rank), rank.process.settings
    is_pinned = thread_pools.openmp_binding(settings) and any(
        pool in thread_pools.OPENMP for pool in linked
    )
    if is_pinned and launched and cpus <= launched:
        cpus = launched
    elif is_pinned:  # its workers will have places that this mask does not show
        linked = [pool for pool in linked if pool not in thread_pools.OPENMP]
    settings = {**settings, **pool_sizes.flag_settings(rank.process.argv)}
    cores = machine.count_cores(cpus)
    sizes = {pool: pool_sizes.size_of(pool, settings, len(cpus), cores) for pool in linked}
    return LocalRank(rank.number, cpus, sizes)


def _resized(rank: LocalRank, sizes: Mapping[thread_pools.Pool, int]) -> LocalRank:
    return rank._replace(pools={pool: sizes.get(pool, size) for pool, size in rank.pools.items()})


def inspect(
    pid: int,
    launched: Cpus | None,
    sizes: Mapping[thread_pools.Pool, int],
    yields: bool | None,
    library_text: str,
) -> list[Finding]:
    """The findings to expect for the launch that this process is a rank of, on its node.

    `sizes` are its pools' where it knows them better than the variables that it started with."""
    run, quota = _snapshot(pid)
    own = next(rank for job in run.jobs for rank in job.ranks if rank.process.id[0] == pid)
    launch, ranks = own.job.launch, own.job.ranks
    if library_text:
        launch = replace(launch, library=mpi.identify_library(library_text, "", None))
    if yields is None and launch.library and launch.library.name != "openmpi":
        yields = mpi.is_set_to_yield(launch.library, launch.settings)
    used = frozenset().union(launched or (), *map(_cpus, ranks))
    machine = machine_of(own.node.topology, used | own.allowed_cpus, quota)
    program, linked = own.process.executable, pool_sizes.linked_pools(procfs.code_files(pid))
    local = [
        # The same program is about to load the same libraries.
        _local_rank(
            rank,
            machine,
            linked
            if rank.process.executable == program
            else pool_sizes.linked_pools(procfs.code_files(rank.process.id[0])),
            launched,
        )
        for rank in ranks
    ]
    expected = next(each.pools for each in local if each.number == own.number)
    chosen = {pool: size for pool, size in sizes.items() if size != expected.get(pool)}
    local = [  # by the program, and so in every rank that runs it
        _resized(each, chosen) if rank.process.argv == own.process.argv else each
        for rank, each in zip(ranks, local, strict=True)
    ]
    # Without the launch line the fix is a setting, and the rank's variables stand for the user's.
    command = run.command or launch.words or ([] if launch.launcher else own.process.argv)
    if not launch.words:
        launch = replace(launch, caller_settings=launch.settings)
    announced = (procfs.environ(pid).get(name, "") for name in LOCAL_SIZE_VARIABLES)
    is_whole = all(int(size) <= len(ranks) for size in announced if size.isdecimal())
    may_bind = is_whole and machine.allowed == machine.cpus
    node = PredictedNode(
        machine=machine,
        ranks=local,
        yields=yields,
        launch=launch,
        command=list(command),
        host=os.uname().nodename,
        may_bind=may_bind,
    )
    return predict(node)
