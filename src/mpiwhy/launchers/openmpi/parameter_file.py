"""Open MPI's mca-params.conf and tune files, read as its keyval_lex.l and schizo_ompi.c do."""

import re
from collections.abc import Iterator, Mapping

from mpiwhy.launchers.files.flaws import END_THE_LINE, Flaw, Reading, lines_of, quoted, reading_of
from mpiwhy.libraries.openmpi import meant_value, mended_switch

_ASSIGNMENT = re.compile(r"[ \t]*+(\w[\w.-]*+)[ \t]*+=[ \t]*+(.*)", re.ASCII)
_FLAG = re.compile(
    r"""(?<!\S)--?(?:mca[ \t]++(?P<name>[\w.-]++)[ \t]++"""
    r"""(?P<value>"[^"\n]*+"|'[^'\n]*+'|[^ \t\n]++)"""
    r"|x[ \t]++(?P<variable>[\w.-]++)(?:[ \t]*+=[ \t]*+(?P<setting>[^ \t\n]++))?)"
)
_FOR_THE_LAUNCHER = re.compile(r"rmaps_|hwloc_(default|base_binding)_|(map|bind)(by|to)$")
# A component or a policy that does not exist ends the job.
_CHOICE = re.compile(
    r"btl|pml|mtl|osc|coll|io|plm|oob|ras|routed|mapby|bindto|\w+_(mapp|bind)ing_policy"
)
_ENUMERATED = re.compile(r"\w+_(verbose|algorithm)")
_QUOTED_VARIABLE = Flaw(
    "has quotes in the value of a variable, which become part of it",
    "Remove them. Pass a value with spaces on the launch line.",
    is_fatal=False,
)


def without_c_comments(text: str, kept: str = r"(?!)") -> str:
    """As Open MPI's scanners see it. No comment starts inside a match of `kept`, and one that
    the file's end cuts short is none. Lines keep their numbers."""

    def blank(found: re.Match[str]) -> str:
        is_cut_short = found["line"] and found.end() == len(text)
        return found[0] if found["kept"] or is_cut_short else "\n" * found[0].count("\n")

    return re.sub(rf"(?P<kept>{kept})|(?P<line>(?:#|//).*)|/\*(?s:.*?)(?:\*/|\Z)", blank, text)


def cut_short(line: str, code: str) -> Flaw | None:
    """For a line of `without_c_comments`."""
    if not line.endswith("\n") and re.search(r"#|(?<!\S)//", code):
        return Flaw("has a comment with no line break after it", END_THE_LINE)
    return None


def without_comments(text: str) -> str:
    """What follows `name =` is all value, whatever it looks like."""
    return without_c_comments(text, kept=f"{_FLAG.pattern}|=.*")


def _entries_on(code: str) -> list[tuple[str, str]]:
    if assigned := _ASSIGNMENT.match(code):
        return [(assigned[1], assigned[2].rstrip(" \t"))]
    flags = (flag for flag in _FLAG.finditer(code) if flag["name"])
    return [(flag["name"], re.sub(r"""^(["'])(.*)\1$""", r"\2", flag["value"])) for flag in flags]


def entries(text: str) -> list[tuple[int, str, str]]:
    """The line, name and value of each."""
    lines = enumerate(without_comments(text).removeprefix("\ufeff").split("\n"), 1)
    return [(number, *entry) for number, code in lines for entry in _entries_on(code)]


def as_variable(file_name: str, parameter: str) -> str:
    """The variable that stands for an entry."""
    is_prrtes = "prte" in file_name.rpartition("/")[2] or "/.prte/" in file_name
    return f"{'PRTE' if is_prrtes else 'OMPI'}_MCA_{parameter}"


def _misread(name: str, value: str) -> Flaw | None:
    """For a value that Open MPI rejects, or takes for something else."""
    is_choice, meant = bool(_CHOICE.fullmatch(name)), meant_value(value)
    is_plain_number = meant.isdigit() and meant not in ("0", "1") and not _ENUMERATED.match(name)
    if (switch := mended_switch(name, value)) is not None:
        cause, meant = "is not a value that means on or off", switch or "1"
    elif re.search(r"\s(#|//|/\*)" + ("|#" if is_choice else ""), value):
        if is_plain_number and value.startswith(meant):  # a number ends at the first other sign
            return None
        cause = "has a comment in it, since a value runs to the end of its line"
    elif re.fullmatch(r""""[^"]*"|'[^']*'""", value):
        cause = "has quotes that become part of the value"
    elif is_choice and meant != value:
        cause = "has a space or punctuation that becomes part of a name"
    elif re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", value) and re.search("limit|size|max|num", name):
        cause, meant = "is read only up to its first comma", value.replace(",", "")
    else:
        return None
    mend = f"Write the value as {quoted(meant)}, with nothing after it."
    is_fatal = is_choice and not meant.startswith("^")
    return Flaw(f"gives {name} the value {quoted(value)}, which {cause}", mend, is_fatal)


def _flaws_of_flags(code: str, uses_prrte: bool) -> Iterator[Flaw]:
    for flag in _FLAG.finditer(code):
        if flag["variable"] and uses_prrte:
            cause = "has `-x`, which version 5 reads only in a tune file"
            yield Flaw(cause, "Move it to the launch line.", is_fatal=False)
        if re.search("[\"']", flag["setting"] or ""):
            yield _QUOTED_VARIABLE
        if flag["name"] and " " in flag["value"] and flag.end() == len(code):
            cause = "ends in a value with spaces, which is cut at the first"
            mend = f"Write it as `{flag['name']} = VALUE`, without quotes."
            yield Flaw(cause, mend, is_fatal=False)
    if _FLAG.sub("", code).strip():
        mend = "Write `NAME = VALUE`, or start the line with `#` if it is a comment."
        yield Flaw("is neither `NAME = VALUE` nor `--mca NAME VALUE`", mend, is_fatal=False)


def _flaws_on(line: str, code: str, stray: Flaw | None, uses_prrte: bool) -> Iterator[Flaw]:
    if stray:
        yield stray._replace(is_fatal=False)
    if not _ASSIGNMENT.match(code):
        if comment := cut_short(line, _FLAG.sub("", code)):
            yield comment._replace(is_fatal=False)
        yield from _flaws_of_flags(code, uses_prrte)
    for name, value in _entries_on(code):
        if uses_prrte and not value:
            yield Flaw(f"gives {name} no value, on which mpirun can crash", "Remove the line.")
        if flaw := _misread(name, value):
            yield flaw


def read(text: str, uses_prrte: bool) -> Reading:
    """Any parameter file, and a tune file of version 4. Open MPI goes on after a bad line."""
    return reading_of(
        next(_flaws_on(line, code, stray, uses_prrte), code)
        for line, code, stray in lines_of(text, without_comments(text))
    )


def _tuned_variable(setting: str, env: Mapping[str, str]) -> Flaw | None:
    if "=" not in setting and not setting.endswith("*") and setting not in env:
        return Flaw(f"passes {quoted(setting)}, which is not set", "Set it, or remove the `-x`.")
    return _QUOTED_VARIABLE if re.search("[\"']", setting.partition("=")[2]) else None


def _tuned_parameter(name: str, value: str) -> Flaw | None:
    if _FOR_THE_LAUNCHER.match(name):
        cause = f"sets {name}, but version 5 gives a tune file only to the ranks"
        return Flaw(cause, "Use --map-by and --bind-to on the launch line.", is_fatal=False)
    return _misread(name, value)


def _tune_line(code: str, env: Mapping[str, str], seen: dict[str, str]) -> Flaw | None:
    words = code.split(" ")[::-1]
    while words and (word := words.pop()):
        if word == "-x" and words:
            name, _, value = (setting := words.pop()).partition("=")
            name, flaw = f"-x {name}", _tuned_variable(setting, env) if "=" not in words else None
        elif word == "--mca" and len(words) > 1:
            name, value = words.pop(), words.pop().strip('"')
            flaw = _tuned_parameter(name, value)
        elif re.fullmatch(r"\w+=.*", word):
            name, _, value = word.partition("=")
            flaw = _tuned_parameter(name, value)
        else:
            mend = "Write `--mca NAME VALUE` or `-x NAME=VALUE`, with no space inside a value."
            return Flaw("has a form that version 5 does not take in a tune file", mend)
        if seen.setdefault(name, value) != value:
            return Flaw(f"gives {quoted(name)} a second value", "Keep one of the two.")
        if flaw:
            return flaw
    return None


def _tune_spacing(line: str, code: str, stray: Flaw | None) -> Flaw | None:
    mend = "Put one space between words, and none before them."
    if stray:
        return stray._replace(is_fatal="\r" not in line or not code.strip())
    if "\t" in code or (not code and "\t" in line.partition(" ")[0]):
        return Flaw("has a tab", mend)
    if code and (line[0] in " \t" or "  " in code):
        return Flaw("has an extra space, at which version 5 stops reading", mend, is_fatal=False)
    if code and line == code:
        cause = "has no line break, so version 5 drops its last character"
        return Flaw(cause, END_THE_LINE, is_fatal=False)
    return None


def read_tune_file(text: str, env: Mapping[str, str]) -> Reading:
    """Version 5 has a reader of its own for these, which splits lines at single spaces."""
    seen: dict[str, str] = {}
    return reading_of(
        _tune_spacing(line, code, stray) or _tune_line(code, env, seen) or code
        for line, code, stray in lines_of(text, re.sub(r"(?m)(?:^| )#.*", "", text))
    )
