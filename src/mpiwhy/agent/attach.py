"""Watches a job that was started without mpiwhy, from /proc alone."""

import os
import signal

from mpiwhy import __version__
from mpiwhy.agent.agent import Agent, describe_node
from mpiwhy.agent.discovery import describe, is_launcher_or_daemon
from mpiwhy.errors import UserError
from mpiwhy.launchers import programs, settings
from mpiwhy.launchers.identity import identify
from mpiwhy.launchers.registry import by_name
from mpiwhy.linux import procfs
from mpiwhy.recording.records import Closed, Run, RunEnd
from mpiwhy.recording.store import new_directory, new_run_id
from mpiwhy.recording.writer import Writer
from mpiwhy.schedulers.registry import in_allocation, step_of


def _check(pid: int) -> None:
    if not procfs.stat(pid):
        step = "Run mpiwhy on the job's node, with the process id of its launcher or of a rank."
        raise UserError(f"There is no process {pid} on this node.", step)
    if not os.access(f"/proc/{pid}/environ", os.R_OK):
        step = "Attach as that user, or as root."
        raise UserError(f"Process {pid} belongs to another user.", step)


def root_of(pid: int) -> int:
    """A rank stands for its whole launch."""
    if not identify(procfs.environ(pid), {}):
        return pid
    lineage = describe(pid).lineage
    launchers = [each for each in lineage if programs.is_launcher(each.executable, each.argv)]
    daemons = [each for each in lineage if programs.is_daemon(each.executable)]
    return next((each.stat.pid for each in launchers + daemons), pid)


def scheduler_tasks(pid: int) -> list[int]:
    """The ranks of its launch that are children of a scheduler's daemon, not of the launcher."""
    env, argv = procfs.environ(pid), procfs.arguments(pid)
    behind = programs.scheduler_behind(procfs.executable(pid), argv)
    if not behind and not in_allocation(env):
        return []
    tasks = {
        other: (scheduler, theirs)
        for other in procfs.listing("/proc")
        if (identity := identify(theirs := procfs.environ(other), {}))
        and (scheduler := by_name(identity.launcher).scheduler)
    }

    def belongs(task: int) -> bool:
        scheduler, theirs = tasks[task]
        if pid in tasks:
            return step_of(theirs) == step_of(env)
        if job := env.get(scheduler.job_variable):
            return theirs.get(scheduler.job_variable) == job
        return scheduler is behind and not set(procfs.arguments(task)[:1]).isdisjoint(argv)

    wanted = set(filter(belongs, tasks))
    return [task for task in wanted if (stat := procfs.stat(task)) and stat.parent not in wanted]


def start_of(root: int, is_rank: bool) -> tuple[Run, dict[str, str]]:
    is_ours = is_rank or programs.is_daemon(procfs.executable(root))
    env = {} if is_ours else procfs.environ(root)
    words = [] if is_ours else programs.as_typed(procfs.arguments(root))
    cwd = procfs.working_directory(root)
    run = Run(
        __version__, words, cwd, settings.steering(env), at=procfs.now(), pid=root, attached=True
    )
    return run, env


def attach(pid: int, seconds: float, directory: str | None) -> tuple[Writer, str]:
    """Watches for that long, or until the ranks end or Ctrl-C."""
    _check(pid)
    root, run_id = root_of(pid), new_run_id()
    is_rank = root == pid and identify(procfs.environ(pid), {}) is not None
    start, env = start_of(root, is_rank)
    ranks = scheduler_tasks(root) + ranks_of(root, env)
    if not ranks:
        raise UserError(
            f"Process {pid} is not a rank, and has no ranks on this node.",
            "Give the process id of a launcher or of one of its ranks, on a node where they run.",
            status=1,
        )
    directory = directory or new_directory(run_id)
    writer = Writer(directory, describe_node(run_id, root if start.argv else 0))
    writer.add(start)
    agent = Agent(writer, None, env, root=root, attached_at=start.at)
    for rank in dict.fromkeys(ranks):
        agent.tracker.admit_without_probe(rank)
    interruptions: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: interruptions.append(received))
    end = start.at + seconds
    agent.watch(lambda: bool(interruptions) or not agent.table.processes or procfs.now() > end)
    agent.finish()
    writer.add(RunEnd(procfs.now(), None, None))
    writer.add(Closed(procfs.now()))
    writer.close()
    return writer, directory


def ranks_of(root: int, inherited: dict[str, str]) -> list[int]:
    """The outermost processes that carry a rank variable."""
    if not is_launcher_or_daemon(root) and identify(procfs.environ(root), inherited):
        return [root]
    return [rank for child in procfs.children(root) for rank in ranks_of(child, inherited)]
