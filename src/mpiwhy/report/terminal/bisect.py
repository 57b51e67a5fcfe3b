"""The report of `mpiwhy bisect`: the first bad commit and what it changed, or why there is none."""

from typing import TextIO

from mpiwhy import wording
from mpiwhy.report.terminal import widgets
from mpiwhy.report.terminal.compare import difference_lines
from mpiwhy.report.terminal.widgets import Line, heading, left_out, paragraph
from mpiwhy.results.schemas.bisect import Bisected, Commit

MOST_CANDIDATES = 10
SHORT_ID = 10
LONGEST_SUBJECT = 60


def _culprit(commit: Commit, result: Bisected, width: int) -> list[Line]:
    lines = [heading(f"the first bad commit is {commit.id}", "red")]
    lines += paragraph(f"{commit.subject} ({commit.author}, {commit.date})", width)
    if len(commit.parents) > 1:
        lines += paragraph("It is a merge, and each of its branches is good on its own.", width)
    if result.comparison:
        ending = result.comparison.after.ending
        ends = f" (its run: {ending})" if ending != result.comparison.before.ending else ""
        parent = commit.parents[0][:SHORT_ID]
        lines += [[], [(f"What changed from its parent {parent} to this commit{ends}:", "bold")]]
        lines += difference_lines(result.comparison, ("the parent", "this commit"), width)
    return lines


def _candidates(result: Bisected) -> list[Line]:
    tested = {step.commit.id: step for step in result.steps}
    if not all(commit in tested for commit in result.candidates):
        good = [step.commit.id for step in result.steps if step.verdict == "good"][-1]
        ends = f"mpiwhy bisect {good[:SHORT_ID]} {result.candidates[0][:SHORT_ID]} ..."
        left = f"  {len(result.candidates):,} commits are left. To go on: "
        return [[(left, ""), (ends, "green")]]
    lines: list[Line] = [[("  It is one of:", "")]] if result.candidates else []
    for step in (tested[commit] for commit in result.candidates[:MOST_CANDIDATES]):
        subject = wording.shorten(step.commit.subject, LONGEST_SUBJECT)
        commit = f"    {step.commit.id[:SHORT_ID]} {subject}"
        lines.append([(commit, ""), (f"  ({step.verdict})", "dim")])
    return lines + left_out(len(result.candidates) - MOST_CANDIDATES, "    ")


def _no_answer(result: Bisected, width: int) -> list[Line]:
    lines = [heading("no first bad commit", "yellow")]
    lines += paragraph(result.reason or "", width) + _candidates(result)
    if result.comparison and result.borrowed:
        same = f"Both commits ran with {wording.series(result.borrowed)} from your own checkout."
        lines += paragraph(f"{same} If --build should make that anew, check that it does.", width)
    if not (result.build or result.borrowed or result.signal or result.interrupted):
        lines += paragraph("Nothing was built. If the command needs a build, give --build.", width)
    if result.comparison:
        lines += [[], [("What changed from GOOD to BAD:", "bold")]]
        lines += difference_lines(result.comparison, ("GOOD", "BAD"), width)
    return lines


def layout(result: Bisected, width: int) -> list[Line]:
    lines = _culprit(result.commit, result, width) if result.commit else _no_answer(result, width)
    lines.append([])
    if result.signal:
        tested = {step.commit.id: step for step in result.steps}.values()
        skipped = sum(step.verdict == "skip" for step in tested)
        work = f"{wording.count(len(tested), 'commit')} tried, {skipped} skipped"
        lines += paragraph(f"{result.signal.description}; {work}.", width, "judged by: ", "dim")
    if others := result.other_signals:
        said = f"{wording.series(others)}. To search by that instead, give --by {others[0]}."
        lines += paragraph(said, width, "GOOD and BAD also differ in: ", "dim")
    lines.append([("logs and recordings: ", "dim"), (result.directory, "")])
    return lines


def show(result: Bisected, stream: TextIO) -> None:
    widgets.write(lambda width: layout(result, width), stream)
