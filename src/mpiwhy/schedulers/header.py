"""Reads the directives at the head of a batch script, and finds the slips among them."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from mpiwhy import wording
from mpiwhy.schedulers.base import Env
from mpiwhy.schedulers.directives import (
    BadOption,
    Directive,
    Mistake,
    Submission,
    Submitter,
    with_line,
)

_MOST_MISTAKES = 30
_LOOK_ALIKES = {
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"),
    **dict.fromkeys("\u201c\u201d", '"'),
    **dict.fromkeys("\u2018\u2019", "'"),
    **dict.fromkeys("\u00a0\u2009\u202f\u3000", " "),
    "\u200b": "",
}


def retyped(text: str, number: int) -> Mistake | None:
    """For a line with a dash, a quote or a space from a word processor."""
    line = text.split("\n")[number - 1]
    code = line[:1] + re.split(r"\s#", line[1:])[0]
    if not (odd := next((each for each in code if each in _LOOK_ALIKES), None)):
        return None
    plain = re.sub("(?<!\\S)[\u2013\u2014](?=[a-z][a-z-]{2})", "--", code)
    plain = plain.translate(str.maketrans(_LOOK_ALIKES)) + line[len(code) :]
    return Mistake(
        number,
        f"the line has the character {unicodedata.name(odd).lower()} (U+{ord(odd):04X})",
        "Word processors and web pages put it in place of the plain one, which looks the same.",
        "Type it again in plain ASCII",
        with_line(text, number, plain),
    )


class Header(NamedTuple):
    options: list[Directive]  # the weakest first
    mistakes: list[Mistake]


def _file_mistakes(submitter: Submitter, text: str) -> Iterator[Mistake]:
    why = "It would count as a part of the line, so the script would be refused or fail."
    if "\0" in text:
        why = "Text in UTF-16 has them, and no shell reads that."
        yield Mistake(1, "the script has zero bytes", why, "Save the file as UTF-8")
    elif text.startswith("\ufeff"):
        summary = "the script begins with an invisible byte order mark"
        yield Mistake(1, summary, why, "Save the file as UTF-8 without a BOM", text[1:])
    elif "\r\n" in text or ("\r" in text and "\n" not in text.rstrip()):
        line = text.count("\n", 0, text.index("\r")) + 1
        summary = "the line ends in a carriage return, as lines from Windows do"
        mend = "Save the file with Unix line ends (LF), as `dos2unix` does"
        yield Mistake(line, summary, why, mend, re.sub("\r+\n?", "\n", text))
    elif submitter.needs_interpreter and not text.startswith("#!"):
        late = re.search(r"(?m)^[ \t]*# ?!(.*/.*)\n", text[:4096])
        rest = text[: late.start()] + text[late.end() :] if late else text
        why = f"{submitter.command} takes only a script whose first line names its interpreter."
        corrected = f"#!{late[1] if late else '/bin/bash'}\n{rest}"
        yield Mistake(1, "the script does not begin with `#!`", why, "Begin it so", corrected)


def _unheeded(
    submitter: Submitter, text: str, number: int, end: int, heeded: Sequence[Directive]
) -> Mistake | None:
    """`end`: the line of the first command."""
    lines = text.split("\n")
    line = lines[number - 1]
    name = submitter.misspelling_in(line) or submitter.prefix[1:]
    if not (found := re.fullmatch(rf"(?i)\s*(#[ \t]*|#?!|){name}:?(\s+-.*)", line)):
        return None
    proper, is_comment = submitter.prefix + found[2], found[1] not in ("#", "")
    try:
        options = submitter.on_line(found[2], number)
    except BadOption:
        return None
    ours = {option.name: option.value for option in heeded}
    new = [option for option in options if ours.get(option.name) != option.value]
    if not new or (is_comment and (number > end or any(each.name in ours for each in new))):
        return None
    matters = any(option.name in submitter.placing for option in new)
    matters &= not (is_comment and heeded)  # beside real ones, it may be switched off on purpose
    if number > end:
        why = f"{submitter.command} reads directives only up to the first command, on line {end}."
        corrected = with_line(with_line(text, number), end, proper, lines[end - 1])
        mend = f"Move it above line {end}"
    else:
        why = f"A directive has exactly `{submitter.prefix}` at the very start of its line."
        mend, corrected = "Write it so, if it is meant to count", with_line(text, number, proper)
    summary = f"{submitter.command} would ignore `{wording.shorten(line.strip(), 60)}`"
    return Mistake(number, summary, why, mend, corrected, is_fatal=False, matters=matters)


def _misread(
    submitter: Submitter, text: str, number: int, options: Sequence[Directive]
) -> Iterator[Mistake]:
    """A word processor's character where it breaks no syntax: in a value that places the job, or
    as the dash of what then is no option."""
    values = "".join(each.value for each in options if each.name in submitter.placing)
    if not (options and values.isascii()) and (mistake := retyped(text, number)):
        yield mistake._replace(is_fatal=False)


def _in_script(submitter: Submitter, text: str, comments: Collection[int]) -> Header:
    lines, header = text.split("\n"), Header([], list(_file_mistakes(submitter, text)))
    if header.mistakes:
        return header
    end, others, following = len(lines) + 1, [], 1
    for number, line in enumerate(lines, 1):
        if number < following or len(header.mistakes) == _MOST_MISTAKES:
            continue
        if line.strip()[:1] not in ("", "#"):
            # Without its `#`, a directive is a command that does not exist.
            if number < end and re.match(rf"{submitter.prefix[1:] or '(?!)'}\s+-", line):
                others.append(number)
            end = min(end, number)
        elif number < end and (rest := submitter.text_after_prefix(line)) is not None:
            following = number + 1
            while submitter.continues_lines and rest.endswith("\\") and following <= len(lines):
                rest, following = rest[:-1] + lines[following - 1], following + 1
            try:
                header.options.extend(options := submitter.on_line(rest, number))
                header.mistakes.extend(_misread(submitter, text, number, options))
            except BadOption as error:
                header.mistakes.append(retyped(text, number) or _mended(submitter, text, error))
        elif number in comments and (
            (submitter.prefix[1:] or "\0") in line.upper() or submitter.misspelling_in(line)
        ):
            others.append(number)
    unheeded = (
        _unheeded(submitter, text, number, end, header.options)
        for number in others[:_MOST_MISTAKES]
    )
    header.mistakes.extend(_misspelt_as_one(submitter, text, list(filter(None, unheeded))))
    return header


def _misspelt_as_one(submitter: Submitter, text: str, mistakes: list[Mistake]) -> list[Mistake]:
    """A slip in the prefix is usually copied to every line."""
    lines = text.split("\n")
    slips = {each: submitter.misspelling_in(lines[(each.line or 1) - 1]) for each in mistakes}
    if len(alike := [each for each in mistakes if slips[each]]) < 2:
        return mistakes
    names = "|".join({slips[each] or "" for each in alike})
    merged = alike[0]._replace(
        summary=f"{submitter.command} would ignore {len(alike)} lines with `#{slips[alike[0]]}`",
        corrected=re.sub(rf"(?m)^#({names})(?=\s+-)", submitter.prefix, text),
        matters=any(each.matters for each in alike),
    )
    return [merged, *(each for each in mistakes if not slips[each])]


def _mended(submitter: Submitter, text: str, error: BadOption) -> Mistake:
    """With the first of the usual corrections that makes the line sound."""
    mistake = error.mistake
    assert mistake.line
    line = text.split("\n")[mistake.line - 1]
    guesses = [
        re.sub(r"\s*=\s*", "=", line),
        re.sub(r"(?<!\S)(-[A-Za-z])=", r"\1 ", line),
        re.sub(r"(?<!\S)-?(?=[a-z][a-z-]{2,}=)", "--", line),
        re.sub(r"--[\w-]+", lambda found: found[0].replace("_", "-").lower(), line),
        re.sub(r"--[\w-]+", mistake.corrected or r"\g<0>", line, count=1),
    ]
    for guess in guesses:
        try:
            submitter.on_line(submitter.text_after_prefix(guess) or "", mistake.line)
        except BadOption:
            continue
        return mistake._replace(mend="Write it so", corrected=with_line(text, mistake.line, guess))
    return mistake._replace(corrected=None)


def read_header(
    submitter: Submitter, job: Submission, comments: Collection[int], env: Env
) -> Header:
    """`comments`: the lines of the script that hold one."""
    options, mistakes = (
        _in_script(submitter, job.text, comments) if job.has_directives else ([], [])
    )
    try:
        options += submitter.in_variables(env) + submitter.options(job.command[1:], None)[0]
    except BadOption as error:
        mistakes.append(error.mistake._replace(corrected=None))
    mistakes += submitter.mistakes(options, job.text)
    return Header(options, sorted(mistakes, key=lambda each: (not each.is_fatal, not each.matters)))
