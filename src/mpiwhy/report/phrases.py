"""What the Markdown and the HTML page both say about a result, in plain text."""

from typing import NamedTuple

from mpiwhy import wording
from mpiwhy.analysis.phases import PHASES
from mpiwhy.report.suite import brief_line
from mpiwhy.report.terminal import run
from mpiwhy.results.run import ByPhase, JobResult, Result
from mpiwhy.rules.finding import Finding, Group

MOST_JOBS = 20
LONGEST_LINE = 60


class Table(NamedTuple):
    heads: list[str]
    rows: list[list[str]]
    caption: str


def headline(result: Result) -> str:
    return "".join(text for text, _ in run.headline_of(result)[1:])


def place(finding: Finding, result: Result) -> str:
    return run.place_of(finding, result) if finding.where and not finding.groups else ""


def proof(finding: Finding, result: Result) -> str:
    """Said once, since one search covers all findings."""
    is_first = finding is run.first_provable(result)
    return run.proof_line(finding, result)[1][0] if is_first else ""


def group_title(group: Group, result: Result) -> str:
    return "".join(text for text, _ in run.group_lines([group], result)[0]).strip()


def cost(finding: Finding) -> str:
    seconds = finding.cost_s or 0.0
    return f"about {wording.duration(seconds)}" if seconds >= 0.01 else ""


def _by_phase(counts: ByPhase | None) -> str:
    each = (counts.init, counts.run, counts.finalize) if counts else ()
    return ", ".join("?" if count is None else f"{count:,}" for count in each) or "not seen"


def _job_row(number: int, job: JobResult) -> list[str]:
    seen = f"{job.ranks_observed:,} of " * (job.ranks_observed < job.ranks)
    times = ("n/a" if (s := job.phases_s[name]) is None else f"{s:.2f}" for name in PHASES)
    where = f"{seen}{job.ranks:,} on {wording.hosts(job.hosts)}"
    return [str(number), where, *times, _by_phase(job.fences), _by_phase(job.connections)]


def notable_jobs(result: Result, most: int) -> list[int]:
    """The first job of each finding, then the longest; in the order of their starts."""
    first = {finding.where[0].job for finding in result.findings if finding.where}
    lengths = [job.wall_s or 0.0 for job in result.jobs]
    return sorted(sorted(range(len(lengths)), key=lambda n: (n not in first, -lengths[n]))[:most])


def _test_row(numbers: list[int], rules: dict[int, list[str]], result: Result) -> list[str]:
    jobs = [result.jobs[number] for number in numbers]
    line = brief_line(jobs[0].argv or [], LONGEST_LINE)
    timed = [job.phases_s for job in jobs if job.phases_s["init"] is not None]
    around_s = sum(s or 0.0 for phases in timed for name, s in phases.items() if name != "run")
    others = {other for job in jobs for other in job.overlaps} - set(numbers)
    return [
        wording.shorten(jobs[0].test or line or "not seen", 2 * LONGEST_LINE),
        wording.numbered("job", numbers).partition(" ")[2],
        f"{max(job.ranks for job in jobs):,}",
        wording.duration(sum(job.wall_s or 0.0 for job in jobs)),
        wording.duration(around_s) if timed else "n/a",
        wording.count(len(others), "job") if others else "",
        ", ".join(dict.fromkeys(rule for number in numbers for rule in rules.get(number, []))),
    ]


def suite_table(result: Result, most: int) -> Table:
    """A row for each test, or for each launch whose test is not known."""
    tests: dict[str | int, list[int]] = {}
    for number, job in enumerate(result.jobs if result.suite else []):
        tests.setdefault(job.test or number, []).append(number)
    rules: dict[int, list[str]] = {}
    troubled = {number for number, job in enumerate(result.jobs) if job.failure}
    for number in troubled:
        rules[number] = ["ended badly"]
    for finding in result.findings:
        is_problem = finding.severity == "problem"
        troubled |= {where.job for where in finding.where if is_problem}
        for where in finding.where:
            rules.setdefault(where.job, []).append(finding.rule + " (note)" * (not is_problem))

    def order(numbers: list[int]) -> tuple[bool, float]:
        return troubled.isdisjoint(numbers), -sum(result.jobs[n].wall_s or 0.0 for n in numbers)

    more = len(tests) - most
    return Table(
        ["Test or launch", "Job no.", "Ranks", "Time", "Start and end", "Ran beside", "Findings"],
        [_test_row(numbers, rules, result) for numbers in sorted(tests.values(), key=order)[:most]],
        "Those with a problem or a bad end come first, then the longest."
        + f" The JSON has {more:,} more." * (more > 0),
    )


def job_table(result: Result) -> Table:
    more = len(result.jobs) - MOST_JOBS
    return Table(
        ["Job", "Ranks", *map(str.capitalize, PHASES), "Fences", "Connections"],
        [_job_row(number, result.jobs[number]) for number in notable_jobs(result, MOST_JOBS)],
        "Phases are in seconds. Fences and connections are of Init, the run and Finalize."
        + f" The JSON has {wording.count(more, 'more job')}." * (more > 0),
    )


def fence_table(result: Result) -> Table:
    rows = [
        [
            str(number),
            fence.phase,
            fence.protocol + ", collects data" * fence.collects_data,
            fence.caller or "not seen",
            *("n/a" if s is None else f"{s:.4f}" for s in (fence.shortest_s, fence.longest_s)),
        ]
        for number in notable_jobs(result, 1)
        for fence in result.jobs[number].fence_times
    ]
    caption = "In seconds, over the ranks. The longest includes the wait for the last rank."
    return Table(["Job", "Phase", "Kind", "Caller", "Shortest", "Longest"], rows, caption)
