"""The end of a bisection, for people."""

from typing import TextIO

from mpiwhy import wording
from mpiwhy.report.terminal.compare import differences
from mpiwhy.report.terminal.widgets import WIDTH, Line, paragraph, printable_lines, write
from mpiwhy.results.schemas.bisect import Bisected, Commit

MOST_CANDIDATES = 10


def _culprit(commit: Commit, result: Bisected, width: int) -> list[Line]:
    lines: list[Line] = [
        [("mpiwhy: ", "bold"), (f"the first bad commit is {commit.id}", "bold red")]
    ]
    lines += paragraph(f"{commit.subject} ({commit.author}, {commit.date})", width)
    if len(commit.parents) > 1:
        lines += paragraph("It is a merge: neither side is bad without the other.", width)
    if result.comparison:
        ending = result.comparison.after.ending
        ends = f" (its run: {ending})" * (ending != result.comparison.before.ending)
        lines += [[], [(f"From its parent {commit.parents[0][:10]} to it{ends}:", "bold")]]
        lines += differences(result.comparison, ("the parent", "it"), width)
    return lines


def _candidates(result: Bisected) -> list[Line]:
    tested = {step.commit.id: step for step in result.steps}
    if not all(commit in tested for commit in result.candidates):
        good = [step.commit.id for step in result.steps if step.verdict == "good"][-1]
        ends = f"mpiwhy bisect {good[:10]} {result.candidates[0][:10]} ..."
        return [
            [(f"  {len(result.candidates):,} commits are left. To go on: ", ""), (ends, "green")]
        ]
    lines: list[Line] = [[("  It is one of:", "")]] if result.candidates else []
    for step in (tested[commit] for commit in result.candidates[:MOST_CANDIDATES]):
        subject = wording.shorten(step.commit.subject, 60)
        lines.append([(f"    {step.commit.id[:10]} {subject}", ""), (f"  ({step.verdict})", "dim")])
    if (hidden := len(result.candidates) - MOST_CANDIDATES) > 0:
        lines.append([(f"    ... and {hidden:,} more; see --json", "dim")])
    return lines


def _no_answer(result: Bisected, width: int) -> list[Line]:
    lines: list[Line] = [[("mpiwhy: ", "bold"), ("no first bad commit", "bold yellow")]]
    lines += paragraph(result.reason or "", width) + _candidates(result)
    if result.comparison and result.borrowed:
        same = f"Both ran with your own {wording.series(result.borrowed)}."
        lines += paragraph(f"{same} If --build should make that, check that it does.", width)
    if not (result.build or result.borrowed or result.signal or result.interrupted):
        lines += paragraph("Nothing was built. If the command needs that, give --build.", width)
    if result.comparison:
        lines += [[], [("From GOOD to BAD:", "bold")]]
        lines += differences(result.comparison, ("GOOD", "BAD"), width)
    return lines


def layout(result: Bisected, width: int = WIDTH) -> list[Line]:
    lines = _culprit(result.commit, result, width) if result.commit else _no_answer(result, width)
    lines.append([])
    if result.signal:
        tested = {step.commit.id: step for step in result.steps}.values()
        skipped = sum(step.verdict == "skip" for step in tested)
        work = f"{wording.count(len(tested), 'commit')} tried, {skipped} skipped"
        lines += paragraph(f"{result.signal.description}; {work}.", width, "judged by: ", "dim")
    if others := result.other_signals:
        said = f"{wording.series(others)}; --by {others[0]} follows that instead."
        lines += paragraph(said, width, "the ends also differ in: ", "dim")
    lines.append([("logs and recordings: ", "dim"), (result.directory, "")])
    return printable_lines(lines)


def show(result: Bisected, stream: TextIO) -> None:
    write(lambda width, _: layout(result, width), stream)
