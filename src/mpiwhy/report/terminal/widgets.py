"""Styled lines of text, and how they reach a terminal or a log."""

import os
import textwrap
from collections.abc import Callable
from typing import TextIO

from mpiwhy import wording

Line = list[tuple[str, str]]  # pieces of text, each with a style of rich's
WIDTH = 100


def paragraph(text: str, width: int, lead: str = "  ", style: str = "") -> list[Line]:
    lines = textwrap.wrap(
        wording.printable(text),
        max(20, width - len(lead)),
        break_on_hyphens=False,
        break_long_words=False,
    )
    return [
        [(" " * len(lead) if at else lead, style), (wording.printable(line), "")]
        for at, line in enumerate(lines)
    ]


def printable_lines(lines: list[Line]) -> list[Line]:
    return [[(wording.printable(text), style) for text, style in line] for line in lines]


def as_text(lines: list[Line]) -> str:
    return "".join(wording.printable("".join(text for text, _ in line)) + "\n" for line in lines)


def write(lay_out: Callable[[int, str], list[Line]], stream: TextIO) -> None:
    block = "█" if (stream.encoding or "utf-8").lower() == "utf-8" else "#"
    if not stream.isatty():  # batch logs and CI do without rich, which is slow to import
        stream.write(as_text(lay_out(WIDTH, block)))
        stream.flush()
        return
    from rich.console import Console
    from rich.text import Text

    columns = os.get_terminal_size(stream.fileno()).columns or WIDTH
    console = Console(file=stream, soft_wrap=True)
    for line in lay_out(min(WIDTH, columns - 1), block):
        console.print(Text.assemble(*line))
