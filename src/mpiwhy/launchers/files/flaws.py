"""What keeps a launcher from reading a file as it was meant, and the flaws common to all files."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mpiwhy import wording

# Spaces, dashes and quotes that a word processor or a web page puts in place of plain ones.
_LOOK_ALIKE = re.compile("[\u00a0\u00ad\u2000-\u206f\u2212\u3000\uff01-\uff5e]")
_UNIX_LINE_ENDS = "Save the file with Unix line ends (LF)."
USE_A_SCRIPT = "Write the words out plainly, or start the program through a script."
END_THE_LINE = "End the file with a line break."


class Flaw(NamedTuple):
    cause: str  # continues "line 3 of FILE"
    mend: str
    is_fatal: bool = True  # otherwise the job may start, but not as it was meant to


class Reading(NamedTuple):
    text: str  # the sound lines, each at its number and without comments
    flaws: dict[int, Flaw]  # by line


def quoted(text: str) -> str:
    return f"`{wording.shorten(text, 60)}`"


def _stray_character(line: str, code: str) -> Flaw | None:
    if "\0" in line:
        return Flaw("has zero bytes, as text in UTF-16 does", "Save the file as UTF-8.")
    if "\ufeff" in code:
        return Flaw("has an invisible byte order mark", "Save the file as UTF-8 without a BOM.")
    if "\r" in code or "\r" in line.rstrip("\r\n"):
        return Flaw("ends in a carriage return, as lines from Windows do", _UNIX_LINE_ENDS)
    if found := _LOOK_ALIKE.search(code):
        name = unicodedata.name(found[0], "character").lower()
        return Flaw(f"has a {name} (U+{ord(found[0]):04X})", "Type it again in plain ASCII.")
    return None


def lines_of(text: str, uncommented: str) -> Iterator[tuple[str, str, Flaw | None]]:
    """Each line with its line break, what counts of it, and any character that an editor hides."""
    for line, code in zip(re.split("(?<=\n)", text), uncommented.split("\n"), strict=True):
        yield line, code.strip(" \t\f\v"), _stray_character(line, code)


def reading_of(results: Iterable[str | Flaw]) -> Reading:
    """From what stands for each line."""
    lines = list(results)
    return Reading(
        "\n".join(line if isinstance(line, str) else "" for line in lines).rstrip(),
        {number: line for number, line in enumerate(lines, 1) if isinstance(line, Flaw)},
    )
