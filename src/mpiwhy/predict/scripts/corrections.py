"""Corrections for a launch's findings. One counts only if the script then reads as cured."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from math import ceil
from typing import NamedTuple

from mpiwhy import wording
from mpiwhy.cpulist import whole_number
from mpiwhy.launchers.registry import by_name
from mpiwhy.placement.in_front import read_front
from mpiwhy.predict.scripts.editor import texts_with
from mpiwhy.predict.scripts.job import Job
from mpiwhy.predict.scripts.launch import Given, Judged
from mpiwhy.predict.scripts.node_size import read
from mpiwhy.predict.scripts.reading import Reading
from mpiwhy.results.verdict import problems_among
from mpiwhy.rules.base import Tag
from mpiwhy.rules.finding import Finding, Fix
from mpiwhy.rules.registry import has_tag
from mpiwhy.rules.script_mistakes import UNUSED_ALLOCATION
from mpiwhy.schedulers.directives import Submission

MOST_EFFORT = 60_000  # after which a finding keeps the fix of its line


class Correction(NamedTuple):
    fix: Fix
    after: Reading


def with_text(job: Job, text: str) -> Job:
    return job._replace(submission=job.submission._replace(text=text))


def _sites(reading: Reading) -> list[list[Judged]]:
    """The launches of each line. An edit moves lines, but keeps their order."""
    in_order = sorted(reading.launches, key=lambda each: each.line)
    return [list(same) for _, same in groupby(in_order, lambda each: each.line)]


def _problems(site: Sequence[Judged], but_for: str = "") -> set[str]:
    found = (finding for each in site for finding in problems_among(each.result.findings))
    return {finding.rule for finding in found if finding.cause != but_for}


def _threads(site: Sequence[Judged]) -> set[tuple[int | None, int | None]]:
    return {(each.result.ranks, rank.threads) for each in site for rank in each.result.placement}


def _is_cured(before: Reading, after: Reading, line: int, rule: str, but_for: str = "") -> bool:
    """And no launch is the worse for it, but for a finding of that cause."""
    if after.is_refused or len(_sites(before)) != len(_sites(after)):
        return False
    for old, new in zip(_sites(before), _sites(after), strict=True):
        was, is_now = (all(each.result.placement for each in site) for site in (old, new))
        if was and (not is_now or _problems(new, but_for) - _problems(old)):
            return False
        if old[0].line == line:
            if not is_now or any(f.rule == rule for each in new for f in each.result.findings):
                return False
        elif was and not _problems(old) and _threads(old) != _threads(new):
            return False
    return True


def _written(
    given: Given,
    reading: Reading,
    fixes: Sequence[tuple[Judged, Fix]],
    cures: Callable[[Reading], bool],
) -> Reading | None:
    for text in dict.fromkeys(texts_with(reading, fixes)) if given.effort < MOST_EFFORT else ():
        if given.effort < MOST_EFFORT and cures(after := read(with_text(reading.job, text), given)):
            return after
    return None


def _more_cpus(given: Given, reading: Reading, judged: Judged, rule: str) -> Correction | None:
    """Keeps the threads, and asks the scheduler for their CPUs."""
    threads = max((rank.threads or 1 for rank in judged.result.placement), default=1)
    submitter, allocation, sites = reading.submitter, reading.allocation, _sites(reading)
    launcher = judged.result.launcher
    if allocation and launcher and by_name(launcher.name).starts_workers:  # they share one task
        threads *= ceil(len(judged.result.placement) / allocation.slots[0])
    if not (submitter and allocation and threads > 1 and has_tag(rule, Tag.SHORT_OF_CPUS)):
        return None
    place = [site[0].line for site in sites].index(judged.line)

    def cures(after: Reading) -> bool:
        is_cured = _is_cured(reading, after, judged.line, rule)
        return is_cured and _threads(_sites(after)[place]) == _threads(sites[place])

    for cpus in dict.fromkeys((threads * allocation.threads_counted, threads)):
        submission = submitter.with_cpus(reading.job.submission, reading.options, cpus)
        wider = read(reading.job._replace(submission=submission), given)
        if submission == reading.job.submission or len(_sites(wider)) != len(sites):
            continue
        title, now = f"Ask for {cpus:,} CPUs for each task", _sites(wider)[place][0]
        if wider.is_node_made_up:
            title += f", if a node has {len(wider.node.machine.cores):,}"
        if cures(wider):
            return Correction(Fix(title), wider)
        for fix in (fix for each in problems_among(now.result.findings) for fix in each.fixes):
            if after := _written(given, wider, [(now, fix)], cures):
                both = f"{title}, and {fix.title[0].lower()}{fix.title[1:]}"
                return Correction(Fix(both, fix.safety, fix.env, fix.argv), after)
    return None


def _as_the_line_asks(given: Given, reading: Reading, judged: Judged) -> Iterator[Correction]:
    """For a launch that wants more than the directives: either side can give way."""
    submitter, allocation, command = reading.submitter, reading.allocation, judged.result.command
    if not (submitter and allocation and judged.software):
        return
    kind, at = by_name(judged.software.name), len(command) - len(read_front(command)[0].rest)
    line, job = kind.parse(command[at:]), reading.job
    counts, cpus = line.find(*kind.rank_count_options)[-1:], line.find("cpus-per-task")[-1:]
    options, total = reading.options, sum(allocation.slots) * allocation.cpus_per_task

    def asking(what: str, submission: Submission) -> Correction:
        return Correction(Fix(f"Ask for {what}"), read(job._replace(submission=submission), given))

    for tasks in filter(None, (whole_number(option.value) for option in counts)):
        if total and not total % tasks:  # the CPUs are there, but as those of fewer tasks
            fewer = submitter.with_cpus(job.submission, options, total // tasks)
            what = f"{tasks:,} tasks with {wording.count(total // tasks, 'CPU')} each"
            yield asking(what, submitter.with_tasks(fewer, options, tasks))
        else:
            yield asking(f"{tasks:,} tasks", submitter.with_tasks(job.submission, options, tasks))
    widths = re.findall(r"(?i)\bpe=([0-9]+)", " ".join(line.values("map-by")))
    for each in filter(None, map(whole_number, (*(option.value for option in cpus), *widths))):
        yield asking(
            f"{each:,} CPUs for each task", submitter.with_cpus(job.submission, options, each)
        )
    for option in counts:
        option.set(str(tasks := sum(allocation.slots)))
        fix = Fix(
            f"Start the {wording.count(tasks, 'task')} that the job has",
            argv=command[:at] + line.words(),
        )
        if text := next(texts_with(reading, [(judged, fix)]), None):
            yield Correction(fix, read(with_text(job, text), given))


def corrections_for(
    given: Given, reading: Reading, judged: Judged, finding: Finding
) -> list[Correction]:
    if given.effort >= MOST_EFFORT:
        return []
    cures = partial(_is_cured, reading, line=judged.line, rule=finding.rule)
    if crowd := next((each for each in reading.crowds if each.finding is finding), None):
        after = _written(given, reading, crowd.fixes, cures)
        return [Correction(finding.fixes[0], after)] if after else []
    written = ((fix, _written(given, reading, [(judged, fix)], cures)) for fix in finding.fixes)
    found = [Correction(fix, after) for fix, after in written if after]
    if judged.result.refused:
        found = found or [c for c in _as_the_line_asks(given, reading, judged) if cures(c.after)]
        return [each for each in found if not _problems(each.after.launches)] or found
    keeps_threads = any(_threads(c.after.launches) == _threads(reading.launches) for c in found)
    if not keeps_threads and (wider := _more_cpus(given, reading, judged, finding.rule)):
        name = reading.submitter.cpus_variable if reading.submitter else ""
        was_forgotten = name and not judged.command.state.environment.get(name)
        found.insert(0 if was_forgotten else len(found), wider)
    for fix in () if found else finding.fixes:  # cores may stay unused, as in a sweep of sizes
        after = _written(given, reading, [(judged, fix)], partial(cures, but_for=UNUSED_ALLOCATION))
        found += [Correction(fix, after)] if after else []
    return found
