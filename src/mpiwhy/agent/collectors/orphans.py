"""Finds children that outlive their rank, and keep the launcher waiting by holding its pipes."""

import math
import time

from mpiwhy.agent.collectors.base import Collector, Context, pause_after
from mpiwhy.agent.discovery import is_launcher_or_daemon, processes_of
from mpiwhy.agent.tracked_process import TrackedProcess
from mpiwhy.launchers.identity import identify
from mpiwhy.linux import procfs
from mpiwhy.recording.records import Leftover, Process, Sample

LINGERS_S = 0.25
MOST, MOST_WORDS = 8, 16
MOST_DEPARTED = 4096
SHARE_OF_A_CPU = 0.01
_LAUNCHER_ENDS = ("pipe:", "socket:", "/dev/pts/")


def _holds_a_pipe(pid: int, env: dict[str, str]) -> bool:
    files = procfs.open_files(pid).items()
    inherited = ("1", "2", env.get("PMI_FD"))
    return any(str(n) in inherited and file.startswith(_LAUNCHER_ENDS) for n, file in files)


class OrphanCollector(Collector):
    what = "processes that outlive their rank"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._departed: list[tuple[float, Process]] = []
        self._due = 0.0

    def on_last_read(self, process: TrackedProcess, at: float) -> None:
        self._departed.append((at, process.info))

    def on_sample(self, sample: Sample) -> None:
        if self._departed and sample.at >= self._due:
            self._search(sample.at)

    def finish(self) -> None:
        if self.context.root is None:  # it will not be there to see how long the daemon stays
            self._search(math.inf)

    def _take_ranks_of_idle_launchers(self, at: float) -> list[Process]:
        """Of each launcher or daemon that has outlived all the ranks that it started here."""
        busy = {process.info.parent for process in self.table.processes.values()}
        departed = [each for each in self._departed if each[1].parent in self.table.ancestors]
        last_exits = {process.parent: when for when, process in departed}
        idle = {parent for parent, when in last_exits.items() if at > when + LINGERS_S} - busy
        self._departed = [each for each in departed if each[1].parent not in idle][-MOST_DEPARTED:]
        return [process for _, process in departed if process.parent in idle]

    def _belongs_to_a_live_rank(self, stat: procfs.Stat) -> bool:
        tracked = (each for each in procfs.lineage(stat) if each.pid in self.table.processes)
        return any(is_launcher_or_daemon(each.parent) for each in tracked)

    def _search(self, at: float) -> None:
        started, gone = time.thread_time(), self._take_ranks_of_idle_launchers(at)
        ranks = {identify(process.settings, {}): process for process in gone}
        ended, found = {process.id for process in gone}, 0
        for stat, env in processes_of(self.context.node.run_id) if gone else ():
            rank = ranks.get(identity) if (identity := identify(env, {})) else None
            if not rank or stat.id in ended or found == MOST or not _holds_a_pipe(stat.pid, env):
                continue
            if not self._belongs_to_a_live_rank(stat):
                argv = procfs.arguments(stat.pid)[:MOST_WORDS]
                self.recorder.add(Leftover(rank.number, stat.id, argv))
                found += 1
        self._due = procfs.now() + pause_after(started, SHARE_OF_A_CPU)
