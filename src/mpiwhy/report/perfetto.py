"""The run as Chrome's trace events, which Perfetto opens: a process a node, a track a rank."""

from collections.abc import Iterator

from msgspec.structs import replace

from mpiwhy import wording
from mpiwhy.model.run import Node, Rank, Run
from mpiwhy.report.files import json_text
from mpiwhy.report.phrases import environment, outcome
from mpiwhy.report.phrases.findings import group_title
from mpiwhy.results import timeline
from mpiwhy.results.run import Result
from mpiwhy.results.timeline import Span

Event = dict[str, object]
STEPS = 200


def _us(seconds: float) -> int:
    return max(0, round(seconds * 1e6))  # Perfetto drops what lies before zero


def _named(pid: int, tid: int | None, name: str) -> Iterator[Event]:
    kind = "process" if tid is None else "thread"
    place = {"ph": "M", "pid": pid, "tid": tid or 0}
    yield {**place, "name": f"{kind}_name", "args": {"name": wording.printable(name)}}
    yield {**place, "name": f"{kind}_sort_index", "args": {"sort_index": tid or pid}}


def _nested(phases: list[Span], fences: list[Span]) -> Iterator[Span]:
    """The slices of one track may contain each other, but not overlap."""
    for phase in phases:
        yield phase
        free = phase.start
        for fence in (each for each in fences if phase.start <= each.start < phase.end):
            start = max(free, fence.start)
            free = max(start, min(fence.end, phase.end))
            yield replace(fence, start=start, end=free)


def _tracks(rank: Rank, origin: float, several_jobs: bool) -> Iterator[tuple[str, list[Span]]]:
    """Perfetto adds a number to a name, so none ends in the rank's."""
    name = wording.joined(", ", several_jobs and f"job {rank.job.number}", f"rank {rank.number}")
    phases, fences = timeline.phase_spans(rank, origin), timeline.fence_spans(rank, origin)
    yield f"{name}, phases", list(_nested(phases, fences))
    if waits := timeline.wait_spans(rank, origin):
        yield f"{name}, last call", waits


def _load(node: Node, pid: int, origin: float, wall_s: float) -> Iterator[Event]:
    step_s, before = wall_s / STEPS, None
    loads = timeline.load_on(node, origin, step_s, STEPS) if step_s > 0 else []
    for step, load in enumerate([*loads, timeline.Load(0, 0)]):
        values = {"running": round(load.running, 2), "queued": round(load.queued, 2)}
        if values != before:
            when = _us(step * step_s)
            yield {"ph": "C", "name": "threads", "pid": pid, "ts": when, "args": values}
        before = values


def _remarks(result: Result, run: Run) -> Iterator[Event]:
    remarks = [(0.0, str(outcome.headline(result)))]
    remarks += [(0.0, f"{f.severity}, {f.rule}: {f.summary}") for f in result.findings]
    remarks += [(0.0, f"not observed: {gap.what}: {gap.cause}") for gap in result.not_observed]
    remarks += [(0.0, sentence) for sentence in outcome.bad_end_sentences(result)]
    last_s = result.interrupted_s or result.wall_s
    remarks += [(last_s, group_title(group, result)) for group in result.present]
    yield from _named(1, None, "mpiwhy")
    yield from _named(1, 1, "findings and changes")
    for at_s, text in remarks + outcome.interventions(result, run):
        name = wording.printable(text)
        yield {"ph": "i", "s": "t", "name": name, "pid": 1, "tid": 1, "ts": _us(at_s)}


def _events(result: Result, run: Run) -> Iterator[Event]:
    yield from _remarks(result, run)
    origin, nodes = run.started, [node for node in run.nodes if node.ranks]
    tid = len(nodes) + 1  # Perfetto takes pids and tids from one range, as Linux does
    for pid, node in enumerate(nodes, 2):
        yield from _named(pid, None, node.host)
        yield from _load(node, pid, origin, run.wall_s)
        for rank in sorted(node.ranks, key=lambda rank: (rank.job.number, rank.number)):
            for name, spans in _tracks(rank, origin, len(run.jobs) > 1):
                tid += 1
                yield from _named(pid, tid, name)
                for span in spans:
                    label = wording.printable(outcome.span_name(span))
                    what = {"ph": "X", "name": label, "cat": span.kind}
                    when = {"ts": _us(span.start), "dur": _us(span.end) - _us(span.start)}
                    yield {**what, **when, "pid": pid, "tid": tid}


def trace_of(result: Result, run: Run) -> str:
    about = {"command": wording.shell_line(result.command), **environment.versions(run)}
    return json_text({"traceEvents": list(_events(result, run)), "otherData": about}, indent=-1)
