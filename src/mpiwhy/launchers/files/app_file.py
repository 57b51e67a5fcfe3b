"""Files of which each line starts a program: Open MPI's `--app` and Hydra's `-configfile`."""

import re
from collections.abc import Iterator

from mpiwhy.launchers import programs
from mpiwhy.launchers.files.flaws import END_THE_LINE, Flaw, Reading, lines_of, reading_of
from mpiwhy.launchers.files.host_file import as_hydra_reads, late_comment
from mpiwhy.libraries.mpi import Software

_ONE_A_LINE = "Give each program one line."
_USE_A_SCRIPT = "Write the words out plainly, or start the program through a script."


def _flaws_anywhere(code: str) -> Iterator[Flaw]:
    if programs.is_launcher(code.partition(" ")[0]):
        yield Flaw("starts the launcher again", "Begin the line with its options.", False)
    if re.search(r"""(?<![^\s=])["']|\$[A-Za-z_{(]""", code):
        yield Flaw("has a quote or a `$`, which no shell is there to read", _USE_A_SCRIPT, False)


def _flaws_for_open_mpi(code: str) -> Iterator[Flaw]:
    if "\t" in code:
        yield Flaw("has a tab, which does not part words here", "Use spaces.", is_fatal=False)
    if code.endswith("\\"):
        yield Flaw("ends in `\\`, which does not continue it", _ONE_A_LINE, is_fatal=False)
    yield from _flaws_anywhere(code)


def _flaws_for_orte(line: str, code: str) -> Iterator[Flaw]:
    if code and line.lstrip(" ").startswith("\t"):
        yield Flaw("starts with a tab, which is taken for a program's name", "Use spaces.")
    if re.match(r"[^#]*?[^\s/]//", line):
        yield Flaw("has `//` inside a word, where a comment starts", _USE_A_SCRIPT, is_fatal=False)
    if " : " in code:
        yield Flaw("has a `:`, which version 4 hands to the program", _ONE_A_LINE, is_fatal=False)


def _flaws_for_prrte(line: str, code: str, is_last: bool) -> Iterator[Flaw]:
    if not code and not is_last:
        yield Flaw("is empty, on which version 5 crashes", "Remove it.")
    if re.search(r"(?<!\S)(#|//(?!\S))", code):
        cause = "has a comment, which version 5 takes for a program or its arguments"
        yield Flaw(cause, "Remove it.", is_fatal=code.startswith(("#", "//")))
    if line.lstrip(" ").startswith("\t"):
        yield Flaw("starts with a tab, which is taken for a program's name", "Use spaces.")
    if code and is_last and not line.endswith(" "):
        cause = "has no line break, so version 5 drops its last character"
        yield Flaw(cause, END_THE_LINE, is_fatal=False)


def read_for_open_mpi(text: str, uses_prrte: bool) -> Reading:
    raw_lines = text.split("\n")
    lines: list[str | Flaw] = []
    for number, code, stray in lines_of(text, text if uses_prrte else re.sub("(#|//).*", "", text)):
        line, is_last = raw_lines[number - 1], number == len(raw_lines)
        own = _flaws_for_prrte(line, code, is_last) if uses_prrte else _flaws_for_orte(line, code)
        if stray:  # the job starts if the character lands in an argument
            lines.append(stray._replace(is_fatal=False))
        else:
            lines.append(next(own, None) or next(_flaws_for_open_mpi(code), code))
    return reading_of(lines)


def read_for_hydra(text: str, hydra: Software) -> Reading:
    lines: list[str | Flaw] = []
    for _, code, stray in lines_of(text, as_hydra_reads(text, hydra)):
        flaw = stray or late_comment(code) or next(_flaws_anywhere(code), None)
        lines.append(flaw._replace(is_fatal=False) if flaw else code)
    return reading_of(lines)
