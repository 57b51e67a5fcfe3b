"""What the Markdown and the HTML page both say about a result, in plain text."""

from typing import NamedTuple

from mpiwhy import wording
from mpiwhy.model.phases import PHASES
from mpiwhy.report import terminal
from mpiwhy.report.result import ByPhase, JobResult, Result
from mpiwhy.rules.finding import Finding, Group

MOST_JOBS = 20


class Table(NamedTuple):
    heads: list[str]
    rows: list[list[str]]
    caption: str


class Verdict(NamedTuple):
    text: str
    colour: str
    facts: str


def verdict(result: Result) -> Verdict:
    _, (text, style), (rest, _) = terminal._headline(result)
    return Verdict(text, style.split()[-1], rest.partition("(")[2][:-1])


def headline(result: Result) -> str:
    return "".join(text for text, _ in terminal._headline(result)[1:])


def place(finding: Finding, result: Result) -> str:
    return terminal._place(finding, result) if finding.where and not finding.groups else ""


def proof(finding: Finding, result: Result) -> str:
    """Said once, since one search covers all findings."""
    problems = (each for each in result.findings if each.severity == "problem")
    is_first = finding is next(filter(terminal._has_a_fix_to_time, problems), None)
    return terminal._proof_line(finding, result)[1][0] if is_first else ""


def group_title(group: Group, result: Result) -> str:
    return "".join(text for text, _ in terminal._groups([group], result)[0]).strip()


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
    lengths = [sum(filter(None, job.phases_s.values())) for job in result.jobs]
    return sorted(sorted(range(len(lengths)), key=lambda n: (n not in first, -lengths[n]))[:most])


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
