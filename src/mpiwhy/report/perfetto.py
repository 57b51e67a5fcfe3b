"""The run as Chrome's trace events, which Perfetto opens: a process a node, a track a rank."""

from collections.abc import Iterator
from itertools import count, groupby

from msgspec.structs import replace

from mpiwhy import wording
from mpiwhy.model.run import Node, Rank, Run
from mpiwhy.report.files import json_text
from mpiwhy.report.phrases import environment, outcome, time, time_tables
from mpiwhy.report.phrases.findings import group_title
from mpiwhy.report.phrases.tables import Table
from mpiwhy.results import timeline
from mpiwhy.results.run import Result
from mpiwhy.results.time_map import Shares, TimeMap, mean_shares
from mpiwhy.results.timeline import Span
from mpiwhy.rules.finding import Finding

Event = dict[str, object]
STEPS = 200
MOST_BANDS, MAP_STEPS = 64, 96
MOST_ITEMS = 50
MOST_RANKS = 8192  # with tracks of their own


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
    step_s, before, is_split = wall_s / STEPS, None, timeline.tells_mpi_apart([node])
    loads = timeline.load_on(node, origin, step_s, STEPS) if step_s > 0 else []
    for step, load in enumerate([*loads, timeline.Load(0, 0)]):
        values = {"running": round(load.running, 2), "queued": round(load.queued, 2)}
        if is_split:
            values["running in MPI"] = round(load.in_mpi, 2)
        if values != before:
            when = _us(step * step_s)
            yield {"ph": "C", "name": "threads", "pid": pid, "ts": when, "args": values}
        before = values


def _instant(text: str, at_s: float, pid: int, tid: int, facts: dict[str, str]) -> Event:
    args = {name: wording.printable(value) for name, value in facts.items() if value}
    event = {"ph": "i", "s": "t", "name": wording.printable(text), "pid": pid, "tid": tid}
    return {**event, "ts": _us(at_s), **({"args": args} if args else {})}


def _details(finding: Finding) -> dict[str, str]:
    return {
        "cause": finding.cause or "",
        "culprits": wording.numbered("rank", finding.culprits) if finding.culprits else "",
        "code": "; ".join(finding.code),
        "bars": " | ".join(map(time_tables.bar_text, finding.bars)),
    }


def _remarks(result: Result, run: Run) -> Iterator[Event]:
    remarks = [(0.0, str(outcome.headline(result)))]
    remarks += [(0.0, line) for line in [time.spent_line(result)] if line]
    remarks += [(0.0, f"not observed: {gap.what}: {gap.cause}") for gap in result.not_observed]
    remarks += [(0.0, sentence) for sentence in outcome.bad_end_sentences(result)]
    last_s = result.interrupted_s or result.wall_s
    remarks += [(last_s, group_title(group, result)) for group in result.present]
    yield from _named(1, None, "mpiwhy")
    yield from _named(1, 1, "findings and changes")
    for at_s, text in remarks + outcome.interventions(result, run):
        yield _instant(text, at_s, 1, 1, {})
    for each in result.findings:
        yield _instant(f"{each.severity}, {each.rule}: {each.summary}", 0.0, 1, 1, _details(each))


def _percentages(shares: Shares, parts: list[str]) -> dict[str, int]:
    return {f"{time.PARTS[part]}, %": round(100 * shares[part]) for part in parts}


def _listed(table: Table, named_by: int) -> list[tuple[str, dict[str, str]]]:
    """Each row, named by so many of its first cells."""
    return [(", ".join(r[:named_by]), dict(zip(table.heads, r, strict=True))) for r in table.rows]


def _job_time(each: TimeMap, result: Result, origin: float, ids: Iterator[int]) -> Iterator[Event]:
    """A process with the job's figures, a counter for each part, and a track for each row."""
    job, pid, start = result.jobs[each.job], next(ids), each.start - origin
    title = wording.joined(", ", time_tables.job_title(each.job, result), time_tables.TITLE.lower())
    yield from _named(pid, None, title)
    efficiency = time_tables.efficiencies(job)
    lists = {
        "efficiency": [(f"{name} {value}", {"meaning": text}) for name, value, text in efficiency],
        "totals by rank": _listed(time_tables.split_table(each), 1),
        "call sites": _listed(time_tables.call_site_table(job, MOST_ITEMS), 3),
        "files": _listed(time_tables.file_table(job, MOST_ITEMS), 2),
    }
    for name, items in lists.items():
        if items:
            yield from _named(pid, tid := next(ids), name)
            yield from (_instant(text, start, pid, tid, facts) for text, facts in items)
    times = [_us(start + (each.end - each.start) * n / MAP_STEPS) for n in range(MAP_STEPS + 1)]
    bands = [row for row in each.rows if not row.is_apart]
    parts = time_tables.parts_in([row.total for row in each.rows])
    ranks = sum(len(row.ranks) for row in bands)
    for step, when in enumerate(times):
        ongoing = bands if step < MAP_STEPS else []
        mean = {p: sum(len(r.ranks) * r.steps[step][p] for r in ongoing) / ranks for p in parts}
        args = _percentages(mean, parts)
        yield {"ph": "C", "name": "all ranks", "pid": pid, "ts": when, "args": args}
    for row in each.rows:
        yield from _named(pid, tid := next(ids), f"{time_tables.row_title(row)}, mostly")
        first = 0
        for part, alike in groupby(row.steps, lambda step: max(step, key=step.__getitem__)):
            steps = list(alike)
            what = {"ph": "X", "name": time.PARTS[part], "cat": "time", "pid": pid, "tid": tid}
            span = {"ts": times[first], "dur": times[first + len(steps)] - times[first]}
            yield {**what, **span, "args": _percentages(mean_shares(steps), parts)}
            first += len(steps)


def _nodes_shown(result: Result, nodes: list[Node], maps: list[TimeMap]) -> list[Node]:
    """Beyond an even choice: those of the ranks that stand out, and one of each finding."""
    odd = {(m.job, row.ranks[0].rank) for m in maps for row in m.rows if row.is_apart}
    hosts = {host for f in result.findings for where in f.where[:1] for host in where.hosts[:1]}
    chosen = set(timeline.spread(nodes, MOST_RANKS))
    return [
        node
        for node in nodes
        if node in chosen
        or node.host in hosts
        or any((rank.job.number, rank.number) in odd for rank in node.ranks)
    ]


def _events(result: Result, run: Run) -> Iterator[Event]:
    yield from _remarks(result, run)
    origin, nodes = run.started, [node for node in run.nodes if node.ranks]
    ids = count(2)  # Perfetto takes pids and tids from one range, as Linux does
    maps = time_tables.time_maps(result, run, MOST_BANDS, MAP_STEPS)
    for each in maps:
        yield from _job_time(each, result, origin, ids)
    shown = _nodes_shown(result, nodes, maps)
    if len(shown) < len(nodes):
        yield _instant(f"{wording.part_of(len(shown), len(nodes), 'node')} are shown", 0, 1, 1, {})
    for node in shown:
        pid = next(ids)
        yield from _named(pid, None, node.host)
        yield from _load(node, pid, origin, run.wall_s)
        for rank in sorted(node.ranks, key=lambda rank: (rank.job.number, rank.number)):
            for name, spans in _tracks(rank, origin, len(run.jobs) > 1):
                tid = next(ids)
                yield from _named(pid, tid, name)
                for span in spans:
                    label = wording.printable(outcome.span_name(span))
                    what = {"ph": "X", "name": label, "cat": span.kind}
                    when = {"ts": _us(span.start), "dur": _us(span.end) - _us(span.start)}
                    yield {**what, **when, "pid": pid, "tid": tid}


def trace_of(result: Result, run: Run) -> str:
    about = {"command": wording.shell_line(result.command), **environment.versions(run)}
    return json_text({"traceEvents": list(_events(result, run)), "otherData": about}, indent=-1)
