"""Reports a hang while it lasts, takes that back if the job moves, and stops the job if asked
and if nothing in the job can release it.

It runs in a thread of its own, reads what the agents write, and holds no rule.
"""

import operator
import random
import sys
import threading
import time
from collections.abc import Callable

from mpiwhy import debug, wording
from mpiwhy.analysis.coverage import UNFINISHED, not_observed
from mpiwhy.analysis.hangs import (
    HAS_MOVED,
    Hang,
    doubt_about,
    find_hangs,
    has_moved,
    is_in_doubt,
    stuck_launchers,
)
from mpiwhy.linux import procfs
from mpiwhy.model.build.run import build_run
from mpiwhy.model.run import Run
from mpiwhy.recording import framing, records
from mpiwhy.recording.reader import Stream, read_files, read_heartbeat
from mpiwhy.report.terminal.run import show
from mpiwhy.results.run import result_of
from mpiwhy.supervisor.session import Session

STACKS_PATIENCE_S = 15.0
EXAMINATION_PATIENCE_S = 60.0
EXAMINATIONS = 2  # in a row with no doubt, before a stop
HEARTBEATS_READ = 8  # a job that hangs shows on every one of its nodes
PARTNER = "a job that it connects to"
SHARE_OF_A_CPU = 0.02


def _longest_wait_s(heartbeat: Stream) -> float:
    now = max((sample.at for sample in heartbeat.all(records.Sample)), default=0.0)
    starts = [status.waiting.since for status in heartbeat.all(records.Status) if status.waiting]
    starts += [look.id[1] for look in heartbeat.all(records.Look)]
    return now - min(starts, default=now)


def _looks_taken(run: Run, hangs: list[Hang]) -> list[int]:
    """For each rank that waits, and each launcher that has started none."""
    ranks = [rank for hang in hangs for rank in hang.waiting]
    sights = [rank.node.stacks.get(rank.latest.process.id, []) for rank in ranks]
    return [len(each) for each in sights + [launcher.stacks for launcher in run.unstarted]]


def _stuck(run: Run) -> dict[object, float]:
    """What hangs, and since when."""
    found: dict[object, float] = {hang.key: hang.began for hang in find_hangs(run)}
    return found | {each.started: each.started for each in stuck_launchers(run)}


class Watchdog:
    def __init__(self, session: Session, say: Callable[[str], None]) -> None:
        self._session = session
        self._say = say
        self._patience_s = session.options.hang_after
        self._reported: dict[object, float] = {}  # what hangs, and since when
        self._has_doubted = False
        self._examination_due = 0.0

    def run(self) -> None:
        session, timeout = self._session, self._session.options.timeout
        if self._patience_s:
            watching = threading.Thread(target=self._watch, daemon=True)
            watching.start()
        if timeout and not session.has_ended.wait(session.started + timeout - procfs.now()):
            # Stopping comes first: stderr may be a pipe that nobody reads.
            self._look_before_the_end()
            session.stop("timeout")
        if self._patience_s:
            watching.join()

    def _look_before_the_end(self) -> None:
        looking = threading.Thread(target=self._look_if_waiting, daemon=True)
        looking.start()
        looking.join(4.0)

    def _look_if_waiting(self) -> None:
        if not self._reported and self._longest_wait_s() > 1:
            self._with_stacks(self._snapshot(), is_ending=True)

    def _snapshot(self) -> Run:
        session = self._session
        return build_run(read_files(session.node_files(), session.in_memory()))

    def _longest_wait_s(self) -> float:
        """A cheap sign that the whole recording is worth reading."""
        own = self._session.heartbeat()
        paths = self._session.node_files()
        paths = random.sample(paths, min(len(paths), HEARTBEATS_READ))
        paths += [path.removesuffix(framing.LATEST_SUFFIX) for path in own]
        return max((_longest_wait_s(read_heartbeat(path, own)) for path in paths), default=0.0)

    def _watch(self) -> None:
        pause_s = 0.0
        try:
            while not self._session.has_ended.wait(pause_s):
                started, waited_s = time.thread_time(), self._longest_wait_s()
                if self._reported or waited_s >= self._patience_s:
                    self._judge()
                    pause_s = min(self._patience_s / 4, 2.0 if self._reported else 30.0)
                    pause_s = max(pause_s, (time.thread_time() - started) / SHARE_OF_A_CPU - 10)
                else:
                    pause_s = max(0.25, (self._patience_s - waited_s) / 2)
            if self._reported and self._session.succeeded:
                self._take_back()
        except Exception as error:
            debug.note_traceback(error)
            self._say(f"the watchdog failed ({error!r}); the job goes on. Please report this.")

    def _with_stacks(self, run: Run, is_ending: bool = False) -> Run:
        before = _looks_taken(run, find_hangs(run, is_ending))
        deadline = time.monotonic() + STACKS_PATIENCE_S
        if before:
            self._session.ask_for_stacks()
        while before and time.monotonic() < deadline and not self._session.has_ended.wait(0.3):
            run = self._snapshot()
            now = _looks_taken(run, find_hangs(run, is_ending))
            if len(now) != len(before) or all(map(operator.gt, now, before)):
                break
        return run

    def _take_back(self) -> None:
        self._say("the job has moved again: that was a long wait and no hang.")
        self._reported.clear()
        self._patience_s *= 2  # so that a job of long calls does not fill its log

    def _judge(self) -> None:
        run = self._snapshot()
        stuck = _stuck(run)
        if any(has_moved(run, key, since) for key, since in self._reported.items()):
            self._take_back()
        elif any(
            key not in self._reported and run.seen_until - since >= self._patience_s
            for key, since in stuck.items()
        ):
            run = self._with_stacks(run)
            if (stuck := _stuck(run)) and not self._session.has_ended.is_set():
                self._reported = stuck
                self._report(run)
        elif stuck and self._reported and procfs.now() > self._examination_due > 0:
            self._stop_unless_in_doubt(run)  # a child may have ended, or a sleep
        elif not stuck and not self._has_doubted and is_in_doubt(run):
            self._has_doubted = True
            unseen = wording.printable(
                wording.series(g.what for g in not_observed(run) if g != UNFINISHED)
            )
            self._say(
                f"every rank that it can see has waited for {wording.duration(self._patience_s)}, "
                f"but it cannot tell whether the job hangs. Not observed: {unseen or PARTNER}."
            )

    def _report(self, run: Run) -> None:
        doubt = self._stop_unless_in_doubt(run) if self._session.options.stop_on_hang else ""
        if self._session.stopped or self._session.has_ended.is_set() or doubt == HAS_MOVED:
            self._reported.clear()  # any report follows the end
            return
        result = result_of(run, self._session.directory)
        result.not_observed = [gap for gap in result.not_observed if gap != UNFINISHED]
        try:
            if sys.stderr:
                show(result, sys.stderr)
        except OSError:
            return
        if not doubt:
            self._say(
                "the job is left running. End it with Ctrl-C or scancel, or use --stop-on-hang."
            )
            return
        timeout = self._session.options.timeout
        end = f"will end it after {wording.duration(timeout)}" if timeout else "would end it"
        self._say(
            f"the job was left running, as it may yet go on: {wording.printable(doubt)}. "
            f"--timeout {end}."
        )

    def _stop_unless_in_doubt(self, run: Run) -> str:
        """One job that nothing can release is enough. Otherwise returns a doubt."""
        hangs = find_hangs(run)
        doubts = ["its launcher may still start the ranks"]
        for _ in range(EXAMINATIONS if hangs else 0):
            doubts = self._examine(hangs)
            debug.note(f"doubts about the hangs: {doubts}")
            if not (hangs := [h for h, doubt in zip(hangs, doubts, strict=True) if not doubt]):
                break
        if hangs:
            self._session.stop("hang")
        waited_s = run.seen_until - min(self._reported.values())
        self._examination_due = procfs.now() + waited_s / 2
        return doubts[0]

    def _examine(self, hangs: list[Hang]) -> list[str]:
        """The doubt about each, or an empty text."""
        session = self._session
        turn, deadline = session.ask_for_doubts(), time.monotonic() + EXAMINATION_PATIENCE_S
        doubts: list[str | None] = [None] * len(hangs)
        while None in doubts and time.monotonic() < deadline and not session.has_ended.wait(0.1):
            recording = read_files(session.node_files(), session.in_memory())
            answers = {
                (stream.all(records.Node)[0].host, each.id): each.doubt
                for stream in recording.streams
                for each in stream.all(records.Examination)
                if each.turn == turn
            }
            run = build_run(recording)
            doubts = [doubt_about(run, hang, answers) for hang in hangs]
        return ["some ranks could not be examined" if d is None else d for d in doubts]
