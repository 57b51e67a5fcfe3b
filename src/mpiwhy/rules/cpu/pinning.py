"""Who bound the threads and who sized their pool, as measured or as predicted."""

from collections.abc import Mapping

from mpiwhy import wording
from mpiwhy.cpulist import parse_cpus
from mpiwhy.launchers.registry import launcher_of
from mpiwhy.launchers.rewrite import pinning_wrapper
from mpiwhy.libraries import thread_pools
from mpiwhy.rules.cpu.summary import ContentionSummary, moved
from mpiwhy.rules.finding import Fix
from mpiwhy.rules.predicted_node import PredictedNode


def _confines(command: str) -> str:
    return f"`{wording.shorten(command, 120)}` binds the ranks to these CPUs."


def why_openmp_pins(binding: Mapping[str, str]) -> str:
    setting = wording.shell_line([], binding)
    return f"With {setting}, OpenMP binds each rank's threads with no regard to other ranks."


def _why_pinned_by_mpi(contention: ContentionSummary) -> str | None:
    launch = contention.launcher.launch
    is_in_effect = contention.typical.usages[0].rank.uses_mpi
    return launch.mpi.why_pinned(launch.settings) if is_in_effect else None


def _pinned_by_program(contention: ContentionSummary) -> bool:
    if _why_pinned_by_mpi(contention):
        return False
    usage = contention.typical.usages[0]
    narrowed = usage.cpus < parse_cpus(usage.rank.process.cpus)
    return narrowed and not thread_pools.openmp_binding(usage.rank.process.settings)


def _pinning_script(contention: ContentionSummary) -> str | None:
    """A script that changed the masks which the launcher had given."""
    has_moved = any(rank.launched_cpus != rank.process.cpus for rank in contention.typical.ranks)
    launch = contention.launcher.launch
    explained = thread_pools.openmp_binding(launch.settings) or pinning_wrapper([], launch)
    return contention.launcher.wrapper if has_moved and not explained else None


def others_idle(contention: ContentionSummary) -> str:
    elsewhere = len(contention.typical.allowed - contention.typical.cpus)
    idle = max(1, min(round(contention.idle_cpus), elsewhere))
    return wording.count(idle, "other CPU is idle", "other CPUs are idle")


def why_pinned(contention: ContentionSummary) -> str:
    typical, launcher = contention.typical, contention.launcher
    usage = typical.usages[0]
    if by_mpi := _why_pinned_by_mpi(contention):  # it overrides whatever came before
        return wording.sentence(by_mpi)
    if command := pinning_wrapper(contention.context.run.command, launcher.launch):
        return _confines(command)
    if wrapper := _pinning_script(contention):
        return f"{wrapper} binds the ranks again, after the launcher has started it."
    if _pinned_by_program(contention):
        return "The program, or a library in it, bound itself to fewer CPUs after it started."
    bound = launcher.why_bound()
    if bound and contention.jobs_at_once > 1:
        return f"{wording.capitalised(bound)}, and every launch starts from the same core."
    openmp = thread_pools.openmp_binding(usage.rank.process.settings)
    if openmp and not (bound and len(typical.ranks) <= len(typical.cpus)):
        return why_openmp_pins(openmp)
    if bound:
        return wording.sentence(bound)
    if usage.cpus == typical.allowed:
        return "Nothing binds them, yet Linux did not spread them out. Are the CPUs isolated?"
    launcher_cpus = usage.rank.job.launcher_cpus
    if launcher_cpus and launcher_cpus < typical.allowed:
        return f"{launcher.name} was itself started on {wording.numbered('CPU', launcher_cpus)}."
    others = "" if launcher.versions else f", {launcher.name}"
    return (
        f"A wrapper script{others} or a configuration file bound the ranks "
        "before the program started."
    )


def why_would_be_pinned(node: PredictedNode) -> str:
    if command := pinning_wrapper(node.command, node.launch):
        return _confines(command)
    bound = node.why_bound or launcher_of(node.launch).why_bound()
    return wording.sentence(bound) if bound else "The ranks are bound before the program starts."


def unpinning_fixes(contention: ContentionSummary) -> list[Fix]:
    if wrapper := _pinning_script(contention):
        advice = f"Remove the binding from {wrapper}, or have it give each rank CPUs of its own"
    elif _pinned_by_program(contention):
        advice = "Turn off the program's own binding, or have it take the other ranks into account"
    elif fixes := contention.fixes(moved):
        return fixes
    else:
        advice = "Remove the binding where it is set, or give each rank CPUs of its own"
    return [Fix(advice)]


def why_this_size(pool: thread_pools.Pool, settings: Mapping[str, str]) -> str:
    if setting := thread_pools.size_setting(pool, settings):
        return f"{setting} applies to every rank, however few CPUs it has."
    return f"{pool.sized_by[0]} is not set, so {pool.name} starts {pool.default_size}."


def why_so_many_threads(node: PredictedNode) -> str:
    rank = max(node.short_of_cpus, key=lambda each: each.threads)
    pool = max(rank.pools, key=lambda each: rank.pools[each])
    if not pool.sized_by:
        return f"Each rank starts {wording.count(rank.threads, 'thread')}."
    fills_mask = rank.threads in (len(rank.cpus), node.machine.count_cores(rank.cpus))
    if fills_mask or thread_pools.size_setting(pool, node.launch.settings):
        return why_this_size(pool, node.launch.settings)
    return f"{pool.name} has {rank.threads} threads in each rank."
