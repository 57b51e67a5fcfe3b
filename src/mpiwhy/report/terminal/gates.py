"""The gates, below a terminal report."""

from collections.abc import Sequence
from typing import TextIO

from mpiwhy import wording
from mpiwhy.report.terminal.widgets import WIDTH, Line, paragraph, printable_lines, write
from mpiwhy.results.run import Gate
from mpiwhy.results.verdict import Verdict


def layout(gates: Sequence[Gate], verdict: Verdict, width: int = WIDTH) -> list[Line]:
    if not gates:
        return []
    total = wording.count(len(gates), "gate")
    if failed := [gate for gate in gates if not gate.passed]:
        lines: list[Line] = [
            [],
            [("mpiwhy: ", "bold"), (f"{len(failed)} of {total} failed", "bold red")],
        ]
    else:
        style = "bold green" if verdict == "healthy" else "bold"
        lines = [[("mpiwhy: ", "bold"), (f"{total} passed", style)]]
    for gate in failed:
        lines += paragraph(f"{gate.why}.", width, f"  {gate.what}: ", "bold")
    return printable_lines(lines)


def show(gates: Sequence[Gate], verdict: Verdict, stream: TextIO) -> None:
    write(lambda width, _: layout(gates, verdict, width), stream)
