"""Watches a job that was started without mpiwhy, from /proc alone."""

import os
import signal

from mpiwhy import __version__
from mpiwhy.agent.agent import Agent, describe_node
from mpiwhy.agent.discovery import describe
from mpiwhy.errors import UserError
from mpiwhy.launchers import programs, settings
from mpiwhy.launchers.identity import identify, slurm_step
from mpiwhy.linux import procfs
from mpiwhy.recording.location import new_directory, new_run_id
from mpiwhy.recording.records import Closed, Run, RunEnd
from mpiwhy.recording.writer import Writer


def _check(pid: int) -> None:
    if not procfs.stat(pid):
        step = "Run mpiwhy on the node of the job, with the pid of its launcher or of a rank."
        raise UserError(f"There is no process {pid} on this node.", step)
    if not os.access(f"/proc/{pid}/environ", os.R_OK):
        raise UserError(
            f"Process {pid} belongs to another user.", "Attach as that user, or as root."
        )


def root_of(pid: int) -> int:
    """A rank stands for its whole launch."""
    lineage = describe(pid).lineage
    if not identify(procfs.environ(pid), {}):
        return pid
    for is_root in (programs.is_launcher, programs.is_daemon):
        if found := next((each for each in lineage if is_root(each.executable)), None):
            return found.stat.pid
    return pid


def slurm_tasks(pid: int) -> list[int]:
    """They are children of Slurm's daemon, not of srun."""
    env = procfs.environ(pid)
    is_srun = programs.is_srun(procfs.executable(pid))
    if "SLURM_JOB_ID" not in env and not is_srun:
        return []
    tasks = {
        other: theirs
        for other in procfs.listing("/proc")
        if (identity := identify(theirs := procfs.environ(other), {}))
        and identity.launcher == "srun"
    }
    if pid in tasks:
        wanted = {other for other, theirs in tasks.items() if slurm_step(theirs) == slurm_step(env)}
    else:
        job = env.get("SLURM_JOB_ID")
        program = procfs.arguments(pid)
        wanted = {
            other
            for other, theirs in tasks.items()
            if (
                theirs.get("SLURM_JOB_ID") == job
                if job
                else set(procfs.arguments(other)[:1]) & set(program)
            )
        }
    return [other for other in wanted if (stat := procfs.stat(other)) and stat.parent not in wanted]


def start_of(root: int, is_rank: bool) -> tuple[Run, dict[str, str]]:
    is_ours = is_rank or programs.is_daemon(procfs.executable(root))
    env = {} if is_ours else procfs.environ(root)
    words = [] if is_ours else programs.as_typed(procfs.arguments(root))
    cwd = procfs.working_directory(root)
    return Run(
        __version__, words, cwd, settings.steering(env), procfs.now(), root, attached=True
    ), env


def attach(pid: int, seconds: float, directory: str | None) -> tuple[Writer, str]:
    """Watches for that long, or until the ranks end or Ctrl-C."""
    _check(pid)
    root, run_id = root_of(pid), new_run_id()
    tasks = slurm_tasks(root)
    start, env = start_of(
        root, is_rank=root == pid and identify(procfs.environ(pid), {}) is not None
    )
    ranks = tasks + ranks_of(root, env)
    if not ranks:
        raise UserError(
            f"Process {pid} is no rank, and has no ranks on this node.",
            "Give the pid of a launcher or of one of its ranks, on a node where they run.",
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
    agent.watch(
        until=lambda: (
            bool(interruptions) or not agent.table.processes or procfs.now() > start.at + seconds
        )
    )
    agent.finish()
    writer.add(RunEnd(procfs.now(), None, None))
    writer.add(Closed(procfs.now()))
    writer.close()
    return writer, directory


def ranks_of(root: int, inherited: dict[str, str]) -> list[int]:
    """The outermost processes that carry a rank variable."""
    is_plumbing = programs.is_launcher_or_daemon(procfs.executable(root))
    if not is_plumbing and identify(procfs.environ(root), inherited):
        return [root]
    children = procfs.children(root)
    return [rank for child in children for rank in ranks_of(child, inherited)]
