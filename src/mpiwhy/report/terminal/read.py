"""The report of `mpiwhy read` for people: a table of messages or threads, then the findings."""

from typing import TextIO

from mpiwhy import wording
from mpiwhy.cpulist import format_list
from mpiwhy.report.terminal.run import alternative_lines, gap_lines, title_line
from mpiwhy.report.terminal.widgets import Line, paragraph, printable_lines, write
from mpiwhy.results.schemas.read import ExplainedMessage, Reading, ThreadResult
from mpiwhy.results.verdict import COLOURS, in_words

MOST_ROWS = 12


def _headline(reading: Reading) -> Line:
    if reading.threads is None:
        subject = f"a log of {wording.count(reading.lines, 'line')}"
    else:
        rows, threads = reading.lines, len(reading.threads)
        subject = (
            f"{wording.count(rows, 'row')} of perf sched timehist "
            f"({wording.count(threads, 'thread')})"
        )
    said = in_words(reading.verdict, reading.findings, "no verdict")
    link = {"failed": "according to", "unknown": "from"}.get(reading.verdict, "in")
    colour = COLOURS[reading.verdict]
    return [("mpiwhy: ", "bold"), (said, f"bold {colour}"), (f" {link} {subject}", "")]


def _grounds(reading: Reading, width: int) -> list[Line]:
    if reading.failure_line:  # never wrapped, so that it can be searched for
        return [[(f"The job {reading.failure}:", "")], [("  ", ""), (reading.failure_line, "red")]]
    if reading.verdict != "unknown":
        return []
    text = (
        "It shows no failure and no flood, but a job can die or hang without a word."
        if reading.threads is None
        else "A trace can show only whether a helper thread drifts from its caller."
    )
    return paragraph(f"{text} For a verdict, run the job under mpiwhy.", width, "")


def _numbers(numbers: list[int], width: int) -> str:
    listed = format_list(numbers) or "?"
    return f"{listed if len(listed) <= width else f'{len(numbers):,} in all':{width}}"


def _messages(messages: list[ExplainedMessage], said: set[str], width: int) -> list[Line]:
    if not messages:
        return [[("No message is repeated.", "")]]
    lines: list[Line] = [[], [(f"{'count':>11}  {'ranks':14}  message", "dim")]]
    for message in messages[:MOST_ROWS]:
        lead = f"{message.count:11,}  {_numbers([*message.by_rank], 14)}  "
        text = wording.printable(message.example.expandtabs(1))
        lines.append([(lead, ""), (wording.shorten(text, max(20, width - len(lead))), "cyan")])
        if message.explanation and message.explanation not in said:
            said.add(message.explanation)
            lines += paragraph(message.explanation, width, " " * len(lead))
    return lines


def _threads(threads: list[ThreadResult]) -> list[Line]:
    heads = f"{'thread':36} {'CPUs':16} {'migrations':>10} {'slices':>10} {'ran, ms':>12}"
    lines: list[Line] = [[], [(heads, "dim")]]
    for each in threads[:MOST_ROWS]:
        name = f"{each.name}[{each.tid}{f'/{each.pid}' * (each.pid != each.tid)}]"
        figures = f"{each.migrations:10,} {each.slices:10,} {each.run_s * 1000:12,.3f}"
        lines.append([(f"{name:36} ", "cyan"), (f"{_numbers(each.cpus, 16)} {figures}", "")])
    return lines


def layout(reading: Reading, width: int) -> list[Line]:
    lines = [_headline(reading), *_grounds(reading, width)]
    if reading.threads is not None:
        lines += _threads(reading.threads)
    else:
        lines += _messages(reading.messages or [], {each.why for each in reading.findings}, width)
    if (more := len(reading.threads or reading.messages or []) - MOST_ROWS) > 0:
        lines.append([(f"... and {more:,} more; see --json", "dim")])
    for finding in reading.findings:
        lines += [[], title_line(finding, width)]
        for text in (*finding.observations, finding.why):
            lines += paragraph(text, width)
        lines += alternative_lines(finding.fixes, width)
    lines += gap_lines(reading.not_observed, width)
    return printable_lines(lines)


def show(reading: Reading, stream: TextIO) -> None:
    write(lambda width, _: layout(reading, width), stream)
