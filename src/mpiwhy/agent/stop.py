"""Stops a run on request: its launchers first, then what is left of it, and nothing else."""

import os
import signal
import time
from collections.abc import Iterable

from mpiwhy.agent.discovery import is_launcher, is_launcher_or_daemon, processes_of
from mpiwhy.launchers.identity import identify
from mpiwhy.linux import procfs
from mpiwhy.schedulers.registry import is_scheduler_daemon

GRACE_S = 4.0  # for a launcher to end its ranks; Open MPI takes two


def _is_alive(stat: procfs.Stat) -> bool:
    now = procfs.stat_of(stat.id)
    return bool(now and (now.state != "Z" or now.threads > 1))


def _send(stats: Iterable[procfs.Stat], *numbers: int) -> None:
    for stat in stats:
        try:
            for number in numbers if stat.pid != os.getpid() and _is_alive(stat) else ():
                os.kill(stat.pid, number)
        except OSError:
            continue  # it has just ended, or is setuid


def _with_descendants(pids: Iterable[int]) -> list[procfs.Stat]:
    family = [each for pid in pids for each in (pid, *procfs.descendants(pid))]
    return list(filter(None, map(procfs.stat, dict.fromkeys(family))))


def kill_what_is_left(run_id: str, known: Iterable[int] = ()) -> None:
    """A server that a job's script started and left has the run's variable too, and is spared."""
    ours = processes_of(run_id)
    marked = [s.pid for s, env in ours if identify(env, os.environ) or is_launcher_or_daemon(s.pid)]
    doomed = _with_descendants([*known, *marked])
    # A scheduler's daemon must live to release the step.
    _send([stat for stat in doomed if not is_scheduler_daemon(stat.name)], signal.SIGKILL)


def stop_command(root: int, run_id: str) -> None:
    family = _with_descendants([root])
    launchers = [stat for stat in family if is_launcher(stat.pid)]
    below = {pid for stat in launchers for pid in procfs.descendants(stat.pid)}
    # The others too, as a script must not go on to its next launch.
    others = [stat for stat in family if stat not in launchers]
    outermost = [stat for stat in launchers + others if stat.pid not in below]
    _send(outermost, signal.SIGTERM, signal.SIGCONT)
    deadline = time.monotonic() + GRACE_S
    while any(map(_is_alive, outermost)) and time.monotonic() < deadline:
        time.sleep(0.02)
    kill_what_is_left(run_id, [stat.pid for stat in family if _is_alive(stat)])
