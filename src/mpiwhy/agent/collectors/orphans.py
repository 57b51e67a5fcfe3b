"""Finds the processes of this run that nobody watches: children that outlive their rank."""

import time
from collections.abc import Callable, Iterator

from msgspec import Struct

from mpiwhy.agent.process_table import ProcessTable
from mpiwhy.launchers import programs
from mpiwhy.launchers.identity import identify
from mpiwhy.linux import procfs
from mpiwhy.probe import RUN_VARIABLE
from mpiwhy.recording.records import Leftover

LINGERS_S = 0.25
MOST = 8
_LAUNCHER_ENDS = ("pipe:", "socket:", "/dev/pts/")


def processes_of(run_id: str) -> Iterator[tuple[procfs.Stat, dict[str, str]]]:
    """Those on this node that were started with the run's variable, and their environments."""
    mark = f"\0{RUN_VARIABLE}={run_id}:".encode()
    for pid in procfs.listing("/proc"):
        raw = b"\0" + procfs.read(f"/proc/{pid}/environ")
        if mark in raw and (stat := procfs.stat(pid)):
            yield stat, procfs.parse_environ(raw)


def _holds_a_pipe(pid: int, env: dict[str, str]) -> bool:
    files = procfs.open_files(pid).items()
    inherited = ("1", "2", env.get("PMI_FD"))
    return any(str(n) in inherited and file.startswith(_LAUNCHER_ENDS) for n, file in files)


class Leftovers:
    def __init__(self, census: ProcessTable, emit: Callable[[Struct], object], run_id: str) -> None:
        self._census = census
        self._emit = emit
        self._run_id = run_id
        self._due = 0.0

    def _belongs_to_a_live_rank(self, stat: procfs.Stat | None) -> bool:
        while stat and stat.pid > 1:
            is_watched = stat.pid in self._census.watched
            if is_watched and programs.is_launcher_or_daemon(procfs.executable(stat.parent)):
                return True
            stat = procfs.stat(stat.parent)
        return False

    def search(self, at: float) -> None:
        """Only once a launcher or its daemon has outlived all the ranks that it started here."""
        census, started = self._census, time.thread_time()
        if at < self._due or not census.departed:
            return
        parents = {watched.process.parent for watched in census.watched.values()}
        census.departed = [each for each in census.departed if each[1].parent in census.ancestors]
        youngest = {process.parent: when for when, process in census.departed}
        idle = {p for p, when in youngest.items() if p not in parents and at > when + LINGERS_S}
        gone = [process for _, process in census.departed if process.parent in idle]
        census.departed = [each for each in census.departed if each[1].parent not in idle][-4096:]
        ranks = {identify(process.settings, {}): process for process in gone}
        ended, found = {process.id for process in gone}, 0
        for stat, env in processes_of(self._run_id) if gone else ():
            rank = ranks.get(identity) if (identity := identify(env, {})) else None
            if not rank or stat.id in ended or found == MOST or not _holds_a_pipe(stat.pid, env):
                continue
            if not self._belongs_to_a_live_rank(stat):
                self._emit(Leftover(rank.number, stat.id, procfs.arguments(stat.pid)[:16]))
                found += 1
        self._due = procfs.now() + 100 * (time.thread_time() - started)
