"""Slips that keep the launchers of workers on a job's nodes from meeting, as torchrun's must."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mpiwhy import wording
from mpiwhy.launchers import programs
from mpiwhy.launchers.base import Rendezvous
from mpiwhy.launchers.launch import Launch
from mpiwhy.libraries.mpi import Software
from mpiwhy.predict.scripts.launch import Judged
from mpiwhy.schedulers.allocation import Allocation
from mpiwhy.schedulers.directives import Directive, Mistake, Submission, Submitter

_ONCE = "Start it once on each node"
_TIED_TO_TASKS = ("gpus-per-task", "tres-per-task", "ntasks-per-gpu", "cpus-per-gpu")


class BatchJob(NamedTuple):
    submission: Submission
    submitter: Submitter
    options: Sequence[Directive]
    allocation: Allocation


def _only_on_the_first(judged: Judged, job: BatchJob, name: str, meeting: Rendezvous) -> Mistake:
    summary = f"{name} would wait for {meeting.nodes:,} nodes, and is started only on the first"
    why = f"A batch script runs on one node, and {name} starts ranks only where it runs."
    if meeting.place is not None:
        return Mistake(judged.line, summary, why, f"{_ONCE}, with its own {meeting.place_option}")
    slots, span, corrected = job.allocation.slots, judged.words[0].typed_at, None
    has_one_task_each = slots[0] == 1 or not job.allocation.counts_tasks
    if span and job.submitter.step_command and len(slots) == meeting.nodes and has_one_task_each:
        data, step = job.submission.text.encode(), job.submitter.step_command
        corrected = f"{data[: span.start].decode()}{step} {data[span.start :].decode()}"
    return Mistake(judged.line, summary, why, _ONCE, corrected)


def _once_for_each_task(judged: Judged, job: BatchJob, name: str) -> Mistake:
    submission, submitter, options, allocation = job
    slots, corrected = allocation.slots, None
    summary = f"{name} would be started {slots[0]:,} times on a node"
    why = f"{submitter.step_command} starts it for each task, and it starts a node's ranks itself."
    if not any(each.name in _TIED_TO_TASKS or not each.line for each in options):
        fewer = submitter.with_tasks(submission, options, len(slots))
        cpus = slots[0] * (allocation.cpus_per_task or 1)
        corrected = submitter.with_cpus(fewer, options, cpus).text
    mend = "Ask for one task on each node, with all its CPUs and GPUs"
    return Mistake(judged.line, summary, why, mend, corrected)


def _with_one_number(judged: Judged, meeting: Rendezvous) -> Mistake:
    nodes = wording.count(meeting.nodes, "node")
    summary = f"all {nodes} would get `{meeting.place_option} {meeting.place}`, and never meet"
    why = "The script's shell expands the line once, so every node gets the same words."
    mend = f"Have the nodes number themselves, with {meeting.self_numbering}"
    return Mistake(judged.line, summary, why, mend)


def unmet_rendezvous(judged: Judged, job: BatchJob) -> Iterator[Mistake]:
    """`judged` is the script's only launch."""
    words, slots = [word.text for word in judged.words], job.allocation.slots
    kinds = ((at, programs.by_command(words[at : at + 8])) for at in range(len(words)))
    if not (found := next(((at, k) for at, k in kinds if k and k.starts_workers), None)):
        return
    (at, kind), env = found, judged.command.state.environment
    launch = Launch(launcher=Software(kind.key, None), words=words[at:], settings=env)
    meeting = kind(launch).rendezvous
    # With fewer nodes than it expects, other jobs may be meant to bring the rest.
    if not meeting or meeting.nodes > len(slots):
        return
    is_counted = any(each.name in ("ntasks", "ntasks-per-node") for each in job.options)
    if words[:at] == [job.submitter.step_command] and is_counted and slots[0] > 1:
        if meeting.address and len(slots) <= meeting.most_nodes:
            yield _once_for_each_task(judged, job, kind.command)
    elif meeting.nodes > 1 and judged.result.placement:
        if judged.software and judged.software.name == kind.key:
            yield _only_on_the_first(judged, job, kind.command, meeting)
        elif meeting.place is not None and judged.program == words[at]:  # a wrapper may number it
            yield _with_one_number(judged, meeting)
