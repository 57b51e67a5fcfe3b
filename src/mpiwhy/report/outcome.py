"""The words for how a run went, which every format shares."""

from typing import NamedTuple

from mpiwhy import wording
from mpiwhy.libraries.mpi import Software
from mpiwhy.report.suite import LONGEST_NAME, brief_line, name_jobs
from mpiwhy.results.run import JobResult, Result
from mpiwhy.results.verdict import COLOURS, in_words
from mpiwhy.rules.failures import failed_rank
from mpiwhy.rules.finding import Finding, Group, Where

MOST_BAD_ENDS = 3


class Headline(NamedTuple):
    text: str
    colour: str
    facts: str


def _ending(result: Result) -> str:
    if result.stopped:
        return "stopped by " + {"hang": "--stop-on-hang"}.get(result.stopped, "--timeout")
    if result.signal is not None:
        return f"killed by {wording.signal_name(result.signal)}"
    if result.exit_code is None:
        return "no end seen"
    if result.interrupted_s is not None:
        return f"interrupted, exit {result.exit_code}"
    return f"exit {result.exit_code}"


def _what_ran(jobs: list[JobResult]) -> list[str]:
    if not jobs:
        return []
    software = [job.library or job.launcher for job in jobs]
    names = list(dict.fromkeys(str(Software(each.name, each.version)) for each in software if each))
    ranks = wording.count(sum(job.ranks for job in jobs), "rank")
    if (observed := sum(job.ranks_observed for job in jobs)) < sum(job.ranks for job in jobs):
        ranks = f"{observed:,} of {ranks}"
    if len(jobs) > 1:
        ranks = f"{len(jobs):,} launches, {ranks}"
    unseen = [] if any(job.library for job in jobs) else ["no MPI call seen"]
    test = jobs[0].test if len(jobs) == 1 else None  # a suite that hung in its first launch
    return [
        *([f"test {wording.shorten(test, LONGEST_NAME)}"] if test else []),
        *names[:3],
        f"{ranks} on {wording.hosts({host for job in jobs for host in job.hosts})}",
        *unseen,
    ]


def _why_unknown(result: Result) -> str:
    if not result.jobs:
        return "nothing observed"
    if ended_badly := sum(bool(job.failure) for job in result.jobs):
        return f"no verdict, as {wording.count(ended_badly, 'launch', 'launches')} ended badly,"
    return "no verdict, as not all was observed,"


def headline(result: Result) -> Headline:
    return Headline(
        in_words(result.verdict, result.findings, _why_unknown(result)),
        COLOURS[result.verdict],
        ", ".join([*_what_ran(result.jobs), _ending(result)]),
    )


def bad_end_sentences(result: Result) -> list[str]:
    """For the launches that ended badly, unless a finding tells of that in full."""
    told = (f for f in result.findings if f.rule == failed_rank.NAME and f.severity == "problem")
    known = {where.job for finding in told for where in finding.where}
    alike: dict[str, list[int]] = {}
    for number, job in enumerate(result.jobs):
        if job.failure and number not in known:
            alike.setdefault(job.failure, []).append(number)
    sentences = []
    for failure, numbers in list(alike.items())[:MOST_BAD_ENDS]:
        first, place = result.jobs[numbers[0]], ""
        if len(result.jobs) > 1:
            place = f", in {name_jobs(numbers, result)}"
            if len(numbers) == 1 and first.argv and not first.test:
                place += f" (`{brief_line(first.argv, LONGEST_NAME)}`)"
        sentences.append(wording.sentence(failure + place))
    if more := sum(map(len, list(alike.values())[MOST_BAD_ENDS:])):
        launches = wording.count(more, "more launch", "more launches")
        sentences.append(f"{launches} ended badly; the JSON has them.")
    if sentences and result.exit_code == 0 and result.interrupted_s is None:
        sentences.append("The command exited with 0 all the same.")
    return sentences


def _ranks_in(places: list[Where]) -> set[tuple[int, int]]:
    return {(where.job, rank) for where in places for rank in where.ranks}


def untold_groups(result: Result, shown: list[Finding]) -> list[Group]:
    """Those of `present` that the findings do not have already, as those of a hang do."""
    told: set[tuple[int, int]] = set()
    for finding in (each for each in shown if each.groups):
        told = told.union(_ranks_in(finding.where), *(_ranks_in(g.where) for g in finding.groups))
    return [group for group in result.present if not _ranks_in(group.where) <= told]


def groups_title(result: Result) -> str:
    if result.interrupted_s is None:
        return "when last seen"
    what = "stopped" if result.stopped else "interrupted"
    return f"when it was {what}, after {wording.duration(result.interrupted_s)}"
