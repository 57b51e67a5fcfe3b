"""Repairs the ranks of one node while they run, after each of the agent's samples."""

import time
from collections import Counter, defaultdict, deque

from msgspec import Struct
from msgspec.structs import replace

from mpiwhy import debug
from mpiwhy.agent.agent import Agent
from mpiwhy.agent.collectors.base import Collector
from mpiwhy.agent.tracked_process import TrackedProcess
from mpiwhy.analysis import thresholds
from mpiwhy.analysis.sched import Window
from mpiwhy.cpulist import parse_cpus
from mpiwhy.live.cure.actions import SamplePair, Trial, yielding
from mpiwhy.live.cure.policy import choose_actions
from mpiwhy.model.build.run import build_run
from mpiwhy.model.run import Run
from mpiwhy.phases import Timestamp
from mpiwhy.recording.reader import Recording, Stream
from mpiwhy.recording.records import Ancestor, Change, Final, Gone, Lanes, ProcessId, Sample
from mpiwhy.rules.context import RuleContext

WINDOW_S = 0.1
SAMPLES_KEPT = 12
YOUNG_S = 1.0  # after a process has come, the agent samples quickly for this long
SHARE_OF_A_CPU = 0.01
FREE_CPU_S = 0.04  # judging may take this much before it is held to that share
MOST_ACTIONS = 4  # of a kind for one process, so that it never chases a program that pins itself


def _is_in_init(process: TrackedProcess) -> bool:
    has_entered = process.has_reached(Timestamp.INIT_ENTERED)
    return has_entered and not process.has_reached(Timestamp.INIT_LEFT)


def _may_need_a_cure(samples: SamplePair) -> bool:
    """Whether any thread waited for a CPU or slept often, which is far cheaper to ask than the
    model. Waiting behind the agent does not count, or judging would keep giving cause to judge."""
    seconds, agent_s = samples.seconds, samples.last.overhead_s - samples.first.overhead_s
    excused_s = min(agent_s, thresholds.CURE_AGENT_CPUS * seconds)
    least_us = 1e6 * (thresholds.CURE_WAITING_CPUS * seconds + excused_s)
    fewest_sleeps = thresholds.CURE_SLEEPS_PER_S * seconds
    return any(
        now.queue_us - before.queue_us > least_us or now.sleeps - before.sleeps > fewest_sleeps
        for before, now in samples.threads(samples.last.rows)
    )


class Cure(Collector):
    what = "the cure"

    def __init__(self, agent: Agent, acts: bool) -> None:
        """Unless it `acts`, it only records what the probe was told to do from the start."""
        super().__init__(agent.context)
        self._agent = agent
        self._acts = agent.is_eager = acts
        self._samples: deque[Sample] = deque(maxlen=SAMPLES_KEPT)
        self._ancestors: dict[ProcessId, Ancestor] = {}
        self._thread_slots: dict[int, list[Lanes]] = {}
        self._trials: list[Trial] = []
        self._kept: list[Trial] = []  # whose actions a later part of the job may not want
        self._made: defaultdict[int, Counter[str]] = defaultdict(Counter)  # by process and kind
        self._changed_at = self._due = self._spent_s = 0.0
        self._has_yielded = self._has_failed = False
        self._has_smt = not all(core.isdigit() for core in self.context.node.topology.cores)
        agent.writer.listener = self._on_record

    def _on_record(self, record: Struct) -> None:
        """Keeps what the model needs of the live processes, and the table does not have."""
        match record:
            case Ancestor():
                self._ancestors[record.id] = record
            case Gone():
                self._ancestors.pop(record.id, None)
            case Lanes():
                self._thread_slots.setdefault(record.process, []).append(record)
            case Final():
                self._thread_slots.pop(record.process, None)

    def after_sample(self, sample: Sample) -> None:
        if self._has_failed:
            return
        try:
            rows = {n: [replace(row) for row in rows] for n, rows in sample.rows.items()}
            self._samples.append(sample := replace(sample, rows=rows))
            for process in self.table.processes.values():
                self._note_forced_yield(process)
            for number in self._made.keys() - sample.rows.keys():
                del self._made[number]
            if self._acts:
                self._yield_in_later_launches(sample)
                self._end_trials(sample)
                self._act(sample)
        except Exception:  # the job and its recording go on, with no further change
            self._has_failed = True
            raise

    def on_last_read(self, process: TrackedProcess, at: float) -> None:
        self._note_forced_yield(process)

    def _note(self, change: Change) -> None:
        debug.note(f"the cure: {change}")
        self._agent.writer.add(change)
        self._changed_at = max(self._changed_at, change.at)

    def _note_forced_yield(self, process: TrackedProcess) -> None:
        """What the probe did by itself, under --idle."""
        made, since = self._made[process.number], process.status.moments.get(Timestamp.INIT_LEFT)
        if process.memory and since and not made["yield"]:
            control = process.memory.control()
            if control.idle:
                made["yield"] = MOST_ACTIONS
                change = Change("sleep" if control.idle > 0 else "yield", since, [process.number])
                change.amount, change.is_partial = max(0, control.idle), not control.has_idle_hook
                self._note(change)

    def _yield_in_later_launches(self, sample: Sample) -> None:
        """A suite's short launches cannot each wait to be measured."""
        ranks = [each for each in self.table.processes.values() if each.status.world_size]
        new = [each for each in ranks if not self._made[each.number]["yield"]]
        if self._has_yielded and new and len(ranks) > len(parse_cpus(self.context.node.cpus)):
            action = yielding(new)
            action.apply(True)
            self._note(replace(action.change, at=sample.at))
            for process in new:
                self._made[process.number]["yield"] = 1

    def _end_trials(self, sample: Sample) -> None:
        for trial in [trial for trial in self._trials if trial.is_over(sample)]:
            self._trials.remove(trial)
            self._has_yielded |= trial.is_on and trial.kind == "yield"
            if not trial.is_on:
                for number in trial.numbers:
                    self._made[number][trial.kind] = MOST_ACTIONS
            elif trial.action.is_needless:
                self._kept.append(trial)

    def _act(self, last: Sample) -> None:
        if all(map(_is_in_init, self.table.processes.values())):
            return
        earlier = [each for each in self._samples if each.at <= last.at - WINDOW_S]
        samples = SamplePair(earlier[-1], last) if earlier else None
        if samples and samples.first.at >= self._changed_at:
            self._take_back_needless(samples)
        is_suspect = bool(samples and _may_need_a_cure(samples))
        is_young = last.at < self.table.newest_at + YOUNG_S
        self._agent.is_eager = is_suspect or is_young or bool(self._trials)
        if not (samples and last.rows and (is_suspect or self._has_smt)):
            return
        if samples.first.at >= self._changed_at and last.at >= self._due:
            started = time.thread_time()
            self._judge(samples)
            self._spent_s += (spent_s := time.thread_time() - started)
            if self._spent_s > FREE_CPU_S:
                self._due = last.at + spent_s / SHARE_OF_A_CPU

    def _take_back_needless(self, samples: SamplePair) -> None:
        """The last that may be made stays, since going without costs far more than having it."""
        for trial in list(self._kept):
            made = (self._made[number][trial.kind] for number in trial.numbers)
            if not all(0 < count < MOST_ACTIONS for count in made):  # 0 once it has ended
                self._kept.remove(trial)
            elif trial.action.is_needless and trial.action.is_needless(samples):
                self._kept.remove(trial)
                trial.set(False, samples.last)

    def _model_since(self, at: float) -> Run:
        stream, processes = Stream(), self.table.processes.values()
        for record in (
            self.context.node,
            *self._ancestors.values(),
            *(each.info for each in processes),
            *(each.status for each in processes),
            *(slots for each in self._thread_slots.values() for slots in each),
            *(sample for sample in self._samples if sample.at >= at),
        ):
            stream.add(record)
        return build_run(Recording([stream], []))

    def _judge(self, samples: SamplePair) -> None:
        window = Window(samples.first.at, samples.last.at)
        context = RuleContext(self._model_since(window.start), window)
        tracked = {each.number: each for each in self.table.processes.values()}
        on_trial = {number for trial in self._trials for number in trial.numbers}
        for action in choose_actions(context, lambda rank: tracked[rank.latest.process.number]):
            kind, numbers = action.change.kind, action.change.processes
            is_allowed = all(self._made[number][kind] < MOST_ACTIONS for number in numbers)
            if is_allowed and on_trial.isdisjoint(numbers):
                on_trial.update(numbers)
                for number in numbers:
                    self._made[number][kind] += 1
                self._trials.append(Trial(action, samples, self._note))
