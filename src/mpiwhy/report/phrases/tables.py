"""The tables of launches, tests and fences, for the formats that have room for them."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import asdict

from mpiwhy import wording
from mpiwhy.phases import Phase
from mpiwhy.report.phrases.findings import LONGEST_NAME, TERMS
from mpiwhy.results.run import ByPhase, JobResult, Result

MOST_JOBS = 20
_JOB_KEY = (
    "Times are in seconds. Launch is the time before MPI_Init, Run the time between MPI_Init and "
    f"MPI_Finalize, and Exit the time after that. {TERMS['fences']} {TERMS['connections']}"
)


class Table(NamedTuple):
    heads: list[str]
    rows: list[list[str]]
    caption: str


def left_out(number: int, noun: str) -> str:
    """Empty if nothing is."""
    return f"The JSON has {wording.count(number, f'more {noun}')}." if number > 0 else ""


def notable_jobs(
    result: Result, most: int, counts: Callable[[JobResult], bool] = lambda _: True
) -> list[int]:
    """The first job of each finding, then the longest; in the order of their starts."""
    first = {finding.where[0].job for finding in result.findings if finding.where}
    lengths = {n: job.wall_s or 0.0 for n, job in enumerate(result.jobs) if counts(job)}
    return sorted(sorted(lengths, key=lambda n: (n not in first, -lengths[n]))[:most])


def _by_phase(counts: ByPhase | None) -> str:
    each = asdict(counts).items() if counts else ()
    told = (f"{phase} {'not seen' if n is None else f'{n:,}'}" for phase, n in each)
    return ", ".join(told) or "not seen"


def _job_row(number: int, job: JobResult) -> list[str]:
    times = ("n/a" if (s := job.phases_s[phase]) is None else f"{s:.2f}" for phase in Phase)
    where = f"{wording.part_of(job.ranks_observed, job.ranks)} on {wording.hosts(job.hosts)}"
    return [str(number), where, *times, _by_phase(job.fences), _by_phase(job.connections)]


def job_table(result: Result) -> Table:
    return Table(
        ["Job", "Ranks", *map(str.capitalize, Phase), "Fences", "Connections"],
        [_job_row(number, result.jobs[number]) for number in notable_jobs(result, MOST_JOBS)],
        wording.joined(" ", _JOB_KEY, left_out(len(result.jobs) - MOST_JOBS, "job")),
    )


def _test_row(numbers: list[int], remarks: dict[int, list[str]], result: Result) -> list[str]:
    jobs = [result.jobs[number] for number in numbers]
    line = wording.brief_line(jobs[0].argv or [], LONGEST_NAME)
    timed = [job.phases_s for job in jobs if job.phases_s[Phase.INIT] is not None]
    around_s = sum(s or 0.0 for each in timed for phase, s in each.items() if phase != Phase.RUN)
    others = {other for job in jobs for other in job.overlaps} - set(numbers)
    return [
        wording.shorten(jobs[0].test or line or "not seen", 2 * LONGEST_NAME),
        wording.numbered("job", numbers).partition(" ")[2],
        f"{max(job.ranks for job in jobs):,}",
        wording.duration(sum(job.wall_s or 0.0 for job in jobs)),
        wording.duration(around_s) if timed else "n/a",
        wording.count(len(others), "job") if others else "",
        ", ".join(dict.fromkeys(each for number in numbers for each in remarks.get(number, []))),
    ]


def suite_table(result: Result, most: int) -> Table:
    """A row for each test, or for each launch whose test is not known."""
    tests: dict[str | int, list[int]] = {}
    for number, job in enumerate(result.jobs if result.suite else []):
        tests.setdefault(job.test or number, []).append(number)
    remarks = {number: ["ended badly"] for number, job in enumerate(result.jobs) if job.failure}
    faulty = set(remarks)
    for finding in result.findings:
        is_problem = finding.severity == "problem"
        faulty |= {where.job for where in finding.where if is_problem}
        for where in finding.where:
            remark = finding.rule if is_problem else f"{finding.rule} (note)"
            remarks.setdefault(where.job, []).append(remark)

    def order(numbers: list[int]) -> tuple[bool, float]:
        return faulty.isdisjoint(numbers), -sum(result.jobs[n].wall_s or 0.0 for n in numbers)

    caption = "Rows that have a problem or ended badly come first, and then the longest."
    return Table(
        ["Test or launch", "Jobs", "Ranks", "Time", "To start and end", "Overlapped", "Findings"],
        [_test_row(each, remarks, result) for each in sorted(tests.values(), key=order)[:most]],
        wording.joined(" ", caption, left_out(len(tests) - most, "row")),
    )


def fence_table(result: Result) -> Table:
    rows = [
        [
            str(number),
            fence.phase,
            f"{fence.protocol}, exchanges data" if fence.collects_data else fence.protocol,
            fence.caller or "not seen",
            *("n/a" if s is None else f"{s:.4f}" for s in (fence.shortest_s, fence.longest_s)),
        ]
        for number in notable_jobs(result, 1)
        for fence in result.jobs[number].fence_times
    ]
    caption = (
        "The seconds that a rank spent in the fence. The shortest is what the fence itself took, "
        "and the longest includes the wait for the last rank to arrive."
    )
    return Table(["Job", "Phase", "Protocol", "Called from", "Shortest", "Longest"], rows, caption)
