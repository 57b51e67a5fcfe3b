"""Timelines with a row for each rank, or for each band of ranks where there are many."""

from dataclasses import dataclass
from statistics import median

from mpiwhy import wording
from mpiwhy.model.run import Job, Rank, Run
from mpiwhy.phases import Phase
from mpiwhy.report.html.axis import Axis
from mpiwhy.report.phrases.outcome import span_name
from mpiwhy.report.phrases.tables import notable_jobs
from mpiwhy.results import timeline
from mpiwhy.results.run import Result
from mpiwhy.results.timeline import Span

MOST_ROWS = 32
MOST_JOBS_BY_RANK = 5
MOST_FENCES = 24
NARROW = 0.05  # of the job: its start and end then get a chart of their own
SHORTEST_S = 0.001
_START, _END = (Phase.LAUNCH, Phase.INIT), (Phase.FINALIZE, Phase.EXIT)


@dataclass
class Row:
    label: str
    rank: Rank
    spans: list[Span]


@dataclass
class Chart:
    title: str
    axis: Axis
    rows: list[Row]


@dataclass
class Timeline:
    whole: Chart
    close_ups: list[Chart]
    caption: str


def _oddness(job: Job, origin: float) -> dict[Rank, tuple[int, float]]:
    """How rare a rank's last state is, and how far its phases end from the job's median."""
    ends = {rank: timeline.phase_spans(rank, origin) for rank in job.ranks}
    times: dict[str, list[float]] = {}
    states: dict[object, list[Rank]] = {}
    for rank, spans in ends.items():
        last = [spans[-1], *timeline.wait_spans(rank, origin)]
        states.setdefault(tuple(map(span_name, last)), []).append(rank)
        for span in spans:
            times.setdefault(span.kind, []).append(span.end)
    usual = {kind: median(each) for kind, each in times.items()}
    return {
        rank: (-len(alike), max(abs(span.end - usual[span.kind]) for span in ends[rank]))
        for alike in states.values()
        for rank in alike
    }


def _row(label: str, rank: Rank, origin: float) -> Row:
    fences = timeline.fence_spans(rank, origin)
    longest = sorted(fences, key=lambda span: span.start - span.end)[:MOST_FENCES]
    spans = timeline.phase_spans(rank, origin) + timeline.wait_spans(rank, origin) + longest
    return Row(label, rank, spans)


def _chart(title: str, rows: list[Row], kinds: tuple[str, ...] = ()) -> Chart:
    """Over the spans of these kinds, or over all."""
    spans = [span for row in rows for span in row.spans if not kinds or span.kind in kinds]
    start = min((span.start for span in spans), default=0.0)
    end = max([start + SHORTEST_S, *(span.end for span in spans)])
    return Chart(title, Axis(start, end), rows)


def _band_label(band: list[Rank]) -> str:
    return f"rank {band[0].number}" if len(band) == 1 else f"{band[0].number}-{band[-1].number}"


def _by_rank(job: Job, origin: float, title: str) -> Timeline:
    ranks, oddness = sorted(job.ranks, key=lambda rank: rank.number), _oddness(job, origin)
    size = -(-len(ranks) // MOST_ROWS)
    bands = [ranks[at : at + size] for at in range(0, len(ranks), size)]
    rows = [_row(_band_label(band), max(band, key=oddness.__getitem__), origin) for band in bands]
    whole = _chart(title, rows)
    ends = _chart("The start", rows, _START), _chart("The end", rows, _END)
    longest = NARROW * (whole.axis.end - whole.axis.start)
    close_ups = [
        each for each in ends if 2 * SHORTEST_S < each.axis.end - each.axis.start < longest
    ]
    caption = f"A lane stands for {size:,} ranks, and shows the one least like the rest of the job."
    return Timeline(whole, close_ups, caption if size > 1 else "")


def _by_job(result: Result, run: Run, origin: float) -> Timeline:
    rows = []
    for job in (run.jobs[number] for number in notable_jobs(result, MOST_ROWS)):
        oddness = _oddness(job, origin)
        oddest = max(oddness, key=oddness.__getitem__)
        rows.append(_row(job.test or f"job {job.number}", oddest, origin))
    caption = "A lane shows the rank that is least like the rest of its job."
    if hidden := len(run.jobs) - len(rows):
        caption += f" Not shown: {wording.count(hidden, 'shorter job')}."
    return Timeline(_chart("All jobs", rows), [], caption)


def timelines(result: Result, run: Run) -> list[Timeline]:
    origin = run.started
    if len(run.jobs) < 2:
        return [_by_rank(job, origin, "") for job in run.jobs]
    jobs = [run.jobs[number] for number in notable_jobs(result, MOST_JOBS_BY_RANK)]
    by_rank = [_by_rank(j, origin, wording.joined(": ", f"Job {j.number}", j.test)) for j in jobs]
    return [_by_job(result, run, origin), *by_rank]
