"""Repairs the ranks of one node while they run. It is called after each of the agent's samples."""

import time
from itertools import zip_longest

from msgspec.structs import replace

from mpiwhy import debug
from mpiwhy.agent.agent import Agent
from mpiwhy.agent.collectors.base import Collector
from mpiwhy.agent.tracked_process import TrackedProcess
from mpiwhy.analysis import thresholds
from mpiwhy.analysis.sched import Window
from mpiwhy.cpulist import parse_cpus
from mpiwhy.live.cure import actions
from mpiwhy.live.cure.policy import prescribe
from mpiwhy.live.cure.recent import Recent
from mpiwhy.live.cure.trial import Trial
from mpiwhy.recording.records import Change, Row, Sample
from mpiwhy.rules.context import RuleContext

WINDOW_S = 0.1
QUEUEING = 0.05
YOUNG_S = 1.0
SHARE_OF_A_CPU = 0.01
PROMPT_S = 0.04  # of CPU time that judging may take before it is held to that share
MOST_MOVES = 4  # of a kind for one process, so that it never chases a program that pins itself


def _is_starting(watched: TrackedProcess) -> bool:
    return "init_entered" in watched.status.moments and "init_left" not in watched.status.moments


def _looks_troubled(first: Sample, last: Sample) -> bool:
    """Whether any thread queued or slept often, which is far cheaper to ask than the model.
    Queueing behind the agent does not count, or judging would keep giving cause to judge."""
    seconds = last.at - first.at
    least_us = 1e6 * (QUEUEING * seconds + min(last.overhead_s - first.overhead_s, seconds / 4))
    fewest_sleeps = thresholds.CURE_SLEEPS_PER_S * seconds
    return any(
        now.queue_us - before.queue_us > least_us or now.sleeps - before.sleeps > fewest_sleeps
        for number, rows in last.rows.items()
        for before, now in zip_longest(first.rows.get(number, ()), rows, fillvalue=Row())
    )


class Cure(Collector):
    what = "the cure"

    def __init__(self, agent: Agent, acts: bool) -> None:
        """Unless it `acts`, it only records what the probe was told to do from the start."""
        super().__init__(agent.context)
        self._agent = agent
        self._acts = acts
        self._recent = Recent(agent)
        self._trials: list[Trial] = []
        self._kept: list[Trial] = []  # whose moves a later part of the job may not want
        self._made: dict[int, dict[str, int]] = {}  # by process and kind
        self._quiet_until = self._due = self._spent_s = 0.0
        self._has_yielded = self._has_failed = False
        self._has_siblings = not all(core.isdigit() for core in agent.writer.node.topology.cores)
        agent.is_eager = acts

    def after_sample(self, sample: Sample) -> None:
        if self._has_failed:
            return
        try:
            rows = {n: [replace(row) for row in rows] for n, rows in sample.rows.items()}
            self._recent.samples.append(sample := replace(sample, rows=rows))
            for watched in self.table.processes.values():
                self._note_start(watched)
            self._made = {n: made for n, made in self._made.items() if n in sample.rows}
            if self._acts:
                self._yield_in_later_launches(sample)
                self._act(sample)
        except Exception:  # the job and its recording go on, with no further change
            self._has_failed = True
            raise

    def on_last_read(self, process: TrackedProcess, at: float) -> None:
        self._note_start(process)

    def _note_start(self, watched: TrackedProcess) -> None:
        """What the probe did by itself."""
        number, moments = watched.number, watched.status.moments
        made = self._made.setdefault(number, {})
        if not watched.memory or "loaded" not in moments:
            return
        control = watched.memory.control()
        if control.idle and "init_left" in moments and "yield" not in made:
            made["yield"] = MOST_MOVES
            change = Change(
                "sleep" if control.idle > 0 else "yield", moments["init_left"], [number]
            )
            change.amount, change.is_partial = max(0, control.idle), not control.has_idle_hook
            self._note(change)

    def _note(self, change: Change) -> None:
        debug.note(f"the cure: {change}")
        self._agent.writer.add(change)
        self._quiet_until = max(self._quiet_until, change.at)

    def _yield_in_later_launches(self, sample: Sample) -> None:
        """A suite's short launches cannot each wait to be measured."""
        ranks = [each for each in self.table.processes.values() if each.status.world_size]
        cpus = parse_cpus(self._agent.writer.node.cpus)
        new = [each for each in ranks if "yield" not in self._made[each.number]]
        if self._has_yielded and new and len(ranks) > len(cpus):
            move = actions.yielding(new)
            move.apply(True)
            self._note(replace(move.change, at=sample.at))
            for number in move.change.processes:
                self._made[number]["yield"] = 1

    def _act(self, sample: Sample) -> None:
        for trial in [trial for trial in self._trials if trial.is_over(sample)]:
            self._trials.remove(trial)
            kind = trial.move.change.kind
            self._has_yielded |= kind == "yield" and not trial.is_undone
            for number in trial.move.change.processes if trial.is_undone else ():
                self._made.setdefault(number, {})[kind] = MOST_MOVES
            self._kept += [trial] if trial.move.is_needless and not trial.is_undone else []
        samples = (s for s in reversed(self._recent.samples) if s.at <= sample.at - WINDOW_S)
        first = next(samples, None)
        if all(_is_starting(each) for each in self.table.processes.values()):
            return
        if first and first.at >= self._quiet_until:
            self._take_back_needless_moves(first, sample)
        is_troubled = bool(first and _looks_troubled(first, sample))
        is_young = sample.at < self.table.newest_at + YOUNG_S
        self._agent.is_eager = is_troubled or is_young or bool(self._trials)
        if not (first and sample.rows and (is_troubled or self._has_siblings)):
            return
        if first.at >= self._quiet_until and sample.at >= self._due:
            started = time.thread_time()
            self._judge(first, sample)
            self._spent_s += (spent_s := time.thread_time() - started)
            self._due = sample.at + spent_s / SHARE_OF_A_CPU * (self._spent_s > PROMPT_S)

    def _take_back_needless_moves(self, first: Sample, last: Sample) -> None:
        """The last that may be made stays, since going without costs far more than having it."""
        for trial in list(self._kept):
            change, is_needless = trial.move.change, trial.move.is_needless
            made = [self._made.get(n, {}).get(change.kind, MOST_MOVES) for n in change.processes]
            if max(made) >= MOST_MOVES:  # or it has ended
                self._kept.remove(trial)
            elif is_needless and is_needless(first, last):
                self._kept.remove(trial)
                trial.take_back(last)

    def _judge(self, first: Sample, last: Sample) -> None:
        run = self._recent.run(first.at)
        scene = RuleContext(run, Window(first.at, last.at))
        watched = {each.number: each for each in self.table.processes.values()}
        on_trial = {number for trial in self._trials for number in trial.move.change.processes}
        for move in prescribe(scene, watched):
            kind, numbers = move.change.kind, move.change.processes
            counts = [self._made.setdefault(number, {}).get(kind, 0) for number in numbers]
            if max(counts) < MOST_MOVES and on_trial.isdisjoint(numbers):
                on_trial.update(numbers)
                for number, count in zip(numbers, counts, strict=True):
                    self._made[number][kind] = count + 1
                self._trials.append(Trial(move, (first, last), self._note))
