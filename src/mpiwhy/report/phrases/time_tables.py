"""The words and tables for a job's time, its call sites and its files, where there is room."""

from msgspec.structs import asdict, astuple

from mpiwhy import wording
from mpiwhy.model.run import Run
from mpiwhy.report.phrases.tables import MOST_JOBS, Table, left_out, notable_jobs
from mpiwhy.report.phrases.time import PARTS, SHORTEST_RUN_S, bar_ranks
from mpiwhy.results.run import JobResult, Result
from mpiwhy.results.time_map import MapRow, TimeMap, shares_of, time_map
from mpiwhy.rules.finding import Bar, Finding

TITLE = "Where the time went"
MOST_MAPS = 5
LEAST_SHARE = 0.005  # a smaller one is rounded to nothing
MEANINGS = {
    "compute": "in the program's own code",
    "waiting": "in MPI until the partner has arrived, often spinning on a CPU",
    "communication": "the rest of the time in MPI",
    "io": "reading, writing, opening and locking files, also through MPI-IO",
    "paging": "waiting for memory to come back from disk",
    "queued": "ready to run while something else had the CPU",
    "asleep": "sleeping or blocked outside MPI",
    "unknown": "not seen, as after a rank has died",
}
EFFICIENCIES = {
    "parallel": (
        "Parallel efficiency",
        "The share of the run that the average rank spent outside MPI, even on I/O or paging. "
        "It is the product of the next two. Above 80% is usually acceptable.",
    ),
    "load_balance": (
        "Load balance",
        "The average rank's time outside MPI, as a share of the busiest rank's. It is low when "
        "some ranks have more work than others.",
    ),
    "communication": (
        "Communication efficiency",
        "The share of the run that the busiest rank spent outside MPI. It is low when messages "
        "are slow, or when ranks take turns.",
    ),
}


def _has_time(job: JobResult) -> bool:
    return job.time_s is not None and sum(astuple(job.time_s)) >= SHORTEST_RUN_S


def time_maps(result: Result, run: Run, most_bands: int, steps: int) -> list[TimeMap]:
    """Of the jobs that have a finding, then of the longest."""
    numbers = notable_jobs(result, MOST_MAPS, _has_time)
    return [each for n in numbers if (each := time_map(result, run.jobs[n], most_bands, steps))]


def job_title(number: int, result: Result) -> str:
    """Empty for a lone job."""
    name = wording.joined(": ", f"Job {number}", result.jobs[number].test)
    return name if len(result.jobs) > 1 else ""


def shares_text(shares: dict[str, float]) -> str:
    shown = ((PARTS[part], share) for part, share in shares.items() if share >= LEAST_SHARE)
    return ", ".join(f"{name} {wording.percent(share)}" for name, share in shown)


def row_name(row: MapRow) -> str:
    first, last, count = row.ranks[0].rank, row.ranks[-1].rank, len(row.ranks)
    if count == 1:
        return f"rank {first}"
    return f"{count:,} more" if row.is_apart else f"ranks {first}-{last}"


def row_role(row: MapRow) -> str:
    return f"{row.role}s" if row.role and len(row.ranks) > 1 else row.role


def row_title(row: MapRow) -> str:
    return f"{row_name(row)} ({row_role(row)})" if row.role else row_name(row)


def rows_caption(each: TimeMap, job: JobResult) -> str:
    timed = len(job.by_rank or ())
    return wording.joined(
        " ",
        each.band_size > 1
        and f"The first rows single out ranks that a mean would hide. Each range below them is the "
        f"mean of up to {each.band_size:,} ranks.",
        any(row.role == "culprit" for row in each.rows)
        and "A culprit is a rank that a finding says to look at.",
        timed < job.ranks and f"Only {wording.part_of(timed, job.ranks, 'rank')} could be timed.",
    )


def efficiencies(job: JobResult) -> list[tuple[str, str, str]]:
    """The name of each, its value and its meaning."""
    values = asdict(job.efficiency) if job.efficiency else {}
    return [(EFFICIENCIES[k][0], wording.percent(v), EFFICIENCIES[k][1]) for k, v in values.items()]


def memory_sentence(job: JobResult) -> str:
    peaks = {r.rank: r.peak_memory_bytes for r in job.by_rank or () if r.peak_memory_bytes}
    if not peaks:
        return ""
    largest, total = max(peaks, key=peaks.__getitem__), sum(peaks.values())
    text = f"Peak memory: {wording.size(peaks[largest])} in rank {largest}"
    if len(peaks) > 1:
        text += f", the largest; {wording.size(total / len(peaks))} in the average rank"
    return f"{text}."


def culprit_sentence(finding: Finding) -> str:
    return f"Look at {wording.numbered('rank', finding.culprits)}." if finding.culprits else ""


def bar_text(bar: Bar) -> str:
    return f"{bar_ranks(bar)}: {wording.percent(bar.busy_share)} outside MPI; {bar.activity}"


def _size(count: float | None) -> str:
    return "n/a" if count is None else wording.size(count)


def _seconds(seconds: float) -> str:
    return wording.duration(seconds) if seconds >= 1 / 10 else f"{1000 * seconds:.1f} ms"


def _heads(parts: list[str]) -> list[str]:
    return [wording.capitalised(PARTS[part]) for part in parts]


def parts_in(rows: list[dict[str, float]]) -> list[str]:
    return [part for part in PARTS if any(row[part] >= LEAST_SHARE for row in rows)]


def split_table(each: TimeMap) -> Table:
    parts, rows = parts_in([row.total for row in each.rows]), []
    for row in each.rows:
        peak = max(rank.peak_memory_bytes or 0 for rank in row.ranks)
        read = sum(rank.read_bytes for rank in row.ranks) / len(row.ranks)
        written = sum(rank.written_bytes for rank in row.ranks) / len(row.ranks)
        shares = (wording.percent(row.total[part]) for part in parts)
        rows.append([row_title(row), *shares, *map(_size, (peak or None, read, written))])
    caption = "For several ranks, memory is the largest peak, and the other figures are means."
    heads = ["Ranks", *_heads(parts), "Peak memory", "Read", "Written"]
    return Table(heads, rows, caption if each.band_size > 1 else "")


def overview_table(result: Result) -> Table:
    """A row for each job, if there are several."""
    numbers = notable_jobs(result, MOST_JOBS, _has_time)
    jobs = {number: result.jobs[number] for number in numbers if len(result.jobs) > 1}
    shares = {number: shares_of(job.time_s) for number, job in jobs.items() if job.time_s}
    parts = parts_in(list(shares.values()))
    rows = [
        [
            job_title(number, result),
            _seconds(job.phases_s["run"] or 0.0),
            *(wording.percent(shares[number][part]) for part in parts),
            wording.percent(job.efficiency.parallel) if job.efficiency else "n/a",
        ]
        for number, job in jobs.items()
    ]
    hidden = sum(map(_has_time, result.jobs)) - MOST_JOBS
    return Table(
        ["Job", "Run", *_heads(parts), "Parallel efficiency"], rows, left_out(hidden, "job")
    )


def call_site_table(job: JobResult, most: int) -> Table:
    sites = job.call_sites or []
    rows = [
        [
            site.call,
            f"{site.function} at {site.site}"
            if site.function not in (None, site.site)
            else site.site,
            _seconds(site.seconds),
            _seconds(site.waiting_s),
            f"{site.calls:,}",
            f"{site.ranks:,}",
            _size(site.message_bytes),
        ]
        for site in sites[:most]
    ]
    caption = (
        "A call site is a place in the program that calls MPI. Times are means over all ranks, "
        "and calls are a mean over the ranks that made them."
    )
    heads = ["Call", "Called from", "Time", "Of that, waiting", "Calls", "Ranks", "Mean message"]
    return Table(
        heads, rows, wording.joined(" ", caption, left_out(len(sites) - most, "call site"))
    )


def file_table(job: JobResult, most: int) -> Table:
    files = job.files or []
    rows = [
        [
            file.name or "all other files",
            _seconds(file.seconds),
            _size(file.read_bytes),
            _size(file.written_bytes),
            f"{file.requests:,}",
            _size(file.request_bytes),
            f"{file.ranks:,}",
        ]
        for file in files[:most]
    ]
    caption = (
        "Time is a mean over all ranks; bytes and requests are their sums. A request is one call "
        "that reads, writes, opens, closes, syncs or locks."
    )
    heads = ["File", "Time", "Read", "Written", "Requests", "Mean read or write", "Ranks"]
    return Table(heads, rows, wording.joined(" ", caption, left_out(len(files) - most, "file")))
