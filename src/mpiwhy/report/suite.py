"""The words for a run of many launches, which every format shares."""

import os
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from mpiwhy import wording
from mpiwhy.results.changes import Alteration
from mpiwhy.results.run import Result
from mpiwhy.rules.finding import Fix

MOST_NAMES = 3
LONGEST_NAME = 60


def brief_line(argv: Sequence[str], length: int) -> str:
    """CTest makes every path absolute, and the directories would push the program out."""
    if len(wording.shell_line(argv)) > length:
        argv = [(word.startswith("/") and os.path.basename(word)) or word for word in argv]
    return wording.shorten(wording.shell_line(argv), length)


def name_jobs(numbers: Collection[int], result: Result) -> str:
    """By their tests, the longest first; by number where no test is known."""
    seconds: dict[str, float] = {}
    unnamed = []
    for number in numbers:
        if name := (job := result.jobs[number]).test:
            seconds[name] = seconds.get(name, 0.0) + (job.wall_s or 0.0)
        else:
            unnamed.append(number)
    names = sorted(seconds, key=lambda name: -seconds[name])
    shown = [f"`{wording.shorten(name, LONGEST_NAME)}`" for name in names[:MOST_NAMES]]
    shown += [f"{len(names) - MOST_NAMES:,} more"] * (len(names) > MOST_NAMES)
    parts = [f"test{'s' * (len(names) > 1)} {wording.series(shown)}"] if names else []
    return ", and ".join(parts + [wording.numbered("job", unnamed)] * bool(unnamed))


def change_summary(change: Alteration, result: Result) -> str:
    numbers = [where.job for where in change.where]
    is_named = result.suite and any(result.jobs[number].test for number in numbers)
    return change.summary + (f" (in {name_jobs(numbers, result)})" if is_named else "")


def suite_cure(result: Result, findings_shown: int | None = None) -> Fix | None:
    """None also where a finding's fix is the same line."""
    suite = result.suite
    if not suite or not suite.cure:
        return None
    shown = (fix for finding in result.findings[:findings_shown] for fix in finding.fixes)
    if any(fix.argv == result.command and fix.env == suite.cure.env for fix in shown):
        return None
    title = f"one set of variables, against {wording.series(suite.cures)}"
    if suite.left:
        title += f" ({wording.series(suite.left)} will need more; see above)"
    return replace(suite.cure, title=title)


def suite_sentences(result: Result) -> list[str]:
    if not (suite := result.suite):
        return []
    sentences = []
    if suite.start_and_end_s is not None and suite.start_and_end_share is not None:
        sentences.append(
            f"Starting and ending MPI took {wording.percent(suite.start_and_end_share)} of the "
            f"launches' time, {wording.duration(suite.start_and_end_s / suite.launches)} a launch."
        )
    if suite.overlapping:
        sentences.append(
            f"{suite.overlapping:,} launches overlapped for {wording.duration(suite.overlap_s)}: "
            f"up to {suite.most_at_once:,} at once, with "
            f"{wording.count(suite.most_ranks_at_once, 'rank')} on "
            f"{wording.count(suite.cpus, 'CPU')}."
        )
    return sentences
