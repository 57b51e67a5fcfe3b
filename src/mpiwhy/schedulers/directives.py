"""What the commands that submit batch scripts share: their options, and what a job is granted."""

import difflib
import re
import shlex
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mpiwhy import wording
from mpiwhy.cpulist import MOST_RANKS, whole_number
from mpiwhy.errors import Unpredictable
from mpiwhy.schedulers.base import Env
from mpiwhy.schedulers.gpus import FORESEEN_GPUS
from mpiwhy.schedulers.hostlist import MOST_HOSTS
from mpiwhy.topology.devices import MOST_GPUS
from mpiwhy.topology.machine import Machine

HOST_STEM = "node"  # of the names that stand for the hosts of an allocation
_MOST_MISTAKES = 30
_LOOK_ALIKES = {
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"),
    **dict.fromkeys("\u201c\u201d", '"'),
    **dict.fromkeys("\u2018\u2019", "'"),
    **dict.fromkeys("\u00a0\u2009\u202f\u3000", " "),
    "\u200b": "",
}


class Directive(NamedTuple):
    name: str
    value: str = ""
    line: int | None = None  # None on the command line, or in a variable

    @property
    def number(self) -> int:
        return whole_number(self.value.strip()) or 0


class Mistake(NamedTuple):
    line: int | None
    summary: str
    why: str
    mend: str
    corrected: str | None = None  # the whole script
    is_fatal: bool = True  # otherwise something has no effect
    matters: bool = True


class BadOption(Exception):
    def __init__(self, mistake: Mistake) -> None:
        super().__init__(mistake.summary)
        self.mistake = mistake


class TooLarge(Unpredictable):
    """No such node has what the job asks for."""

    def __init__(self, asked: int, has: int, what: str = "CPUs") -> None:
        cause = f"the job asks for {asked:,} {what} on a node, which has {has:,}"
        super().__init__(cause, f"Ask for fewer tasks on a node, or fewer {what} for each")
        self.asked = asked


class Submission(NamedTuple):
    command: list[str]  # the words that submit it, if they were given
    text: str
    has_directives: bool = True  # not if the text is a command that is to be wrapped


@dataclass
class Allocation:
    slots: list[int]  # of each host, the fullest first
    cores: int  # that the job has on that host
    variables: dict[str, str | None]  # None for one that is sure to be unset
    unknown: dict[str, str] = field(default_factory=dict)  # variables, each with the reason
    files: dict[str, str] = field(default_factory=dict)
    outputs: dict[tuple[str, ...], str] = field(default_factory=dict)  # of its own commands
    assumed: list[tuple[str, str]] = field(default_factory=list)  # each with how to settle it
    starts_in: str | None = None  # a directory, if not the present one
    threads_counted: int = 1  # of a core, as CPUs of a task
    is_whole: bool = False
    names_nodes: bool = False  # or GPUs, with which a site may give CPUs unasked
    counts_tasks: bool = True  # or their CPUs
    cpus_per_task: int = 0  # if it says
    export_limit: str = ""  # a variable that keeps those of the script from its steps
    names_threads: bool = False  # so their variable is the user's choice, not a default
    gpus: int = 0  # that it asks for on a node, if it says

    def list_gpus(self, count: int) -> None:
        """For a scheduler that tells them only in a variable which the script may overwrite."""
        if count:
            self.gpus, self.names_nodes = count, True
            listed = ",".join(map(str, range(min(count, MOST_GPUS))))
            self.variables |= {"CUDA_VISIBLE_DEVICES": listed, FORESEEN_GPUS: str(count)}

    @property
    def hosts(self) -> list[str]:
        return [f"{HOST_STEM}{at + 1}" for at in range(len(self.slots))]

    @property
    def host_file(self) -> str:
        return "".join(f"{host}\n" * n for host, n in zip(self.hosts, self.slots, strict=True))

    @property
    def slot_list(self) -> str:
        return " ".join(f"{host} {n}" for host, n in zip(self.hosts, self.slots, strict=True))


def spread(tasks: int, nodes: int) -> list[int]:
    if tasks > MOST_RANKS or nodes > MOST_HOSTS:
        limits = f"{MOST_RANKS:,} tasks or {MOST_HOSTS:,} nodes"
        raise Unpredictable(f"the job has more than {limits}", "Check a smaller job.")
    return [tasks // nodes + (at < tasks % nodes) for at in range(nodes)]


def packed(tasks: int, most: int) -> list[int]:
    nodes = len(spread(tasks, -(-tasks // most)))
    return [most] * (nodes - 1) + [tasks - most * (nodes - 1)]


def cores_for(cpus: int, machine: Machine) -> int:
    """For a scheduler whose CPUs are cores, unless only hardware threads are that many."""
    if cpus > len(machine.allowed):
        raise TooLarge(cpus, len(machine.allowed))
    return min(cpus, len(machine.usable_cores))


def with_line(text: str, number: int, *new: str) -> str:
    lines = text.split("\n")
    lines[number - 1 : number] = new
    return "\n".join(lines)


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


class Submitter:
    """A command such as sbatch. The base class stands for none, as for a plain shell script."""

    command = "the shell"
    step_command = ""  # tells the scheduler's version
    prefix = "\0"  # of a directive
    own_variables: tuple[str, ...] = ()  # the beginnings of those that it sets
    job_variable = directory_variable = ""
    cpus_variable = ""  # holds the CPUs of a task
    needs_interpreter, takes_script = False, True
    allows_indent = continues_lines = False
    switches = ""  # the options without a value
    placing: tuple[str, ...] = ()  # those that decide what the job is granted

    def split(self, text: str, line: int) -> list[str]:
        try:
            return shlex.split(text, comments=True)
        except ValueError:
            why = f"{self.command} reads each line of directives by itself."
            mistake = Mistake(line, "the directive is not complete", why, "End its quotes")
            raise BadOption(mistake) from None

    def option(self, words: Sequence[str], line: int | None) -> tuple[list[Directive], int]:
        """Those with which the words start, and how many words they take."""
        if (name := words[0][1:]) in self.switches.split():
            return [Directive(name, "", line)], 1
        return [Directive(name, "".join(words[1:2]), line)], 2

    def options(self, words: Sequence[str], line: int | None) -> tuple[list[Directive], list[str]]:
        """And the words after them. Raises BadOption."""
        found, at = list[Directive](), 0
        while at < len(words) and words[at].startswith("-") and words[at] not in ("-", "--"):
            directives, taken = self.option(words[at : at + 2], line)
            found, at = found + directives, at + taken
        return found, list(words[at + (words[at : at + 1] == ["--"]) :])

    def on_line(self, text: str, number: int) -> list[Directive]:
        """`text` follows the prefix."""
        found, rest = self.options(self.split(text, number), number)
        if rest:
            summary = f"`{wording.shorten(rest[0], 40)}` is no option of {self.command}"
            why = "A directive holds only options, and then perhaps a comment."
            mend = "Put `#` in front of a comment, and quotes around a value with spaces"
            raise BadOption(Mistake(number, summary, why, mend))
        return found

    def wrapped(self, options: Sequence[Directive], rest: Sequence[str]) -> str | None:
        """The command that stands for a script. `rest` follows the options."""
        return None

    def with_wrapped(self, command: list[str], old: str, new: str) -> list[str]:
        """With another text to wrap. The old one may have been several words."""
        for at in range(len(command) - 1, 0, -1):
            if (tail := " ".join(command[at:])) == old:
                return [*command[:at], new]
            if len(tail) > len(old):
                break
        return [word.replace(old, new) for word in command]

    def in_variables(self, env: Env) -> list[Directive]:
        return []

    def mistakes(self, options: Sequence[Directive], text: str) -> Iterator[Mistake]:
        """Those that the options make, beyond their syntax."""
        yield from ()

    def passed_on(self, options: Sequence[Directive], env: Env) -> dict[str, str]:
        """The variables of the submitting shell that reach the job."""
        return dict(env)

    def allocate(
        self, options: Sequence[Directive], machine: Machine, release: tuple[int, ...], whole: bool
    ) -> Allocation:
        """`whole`: the site gives whole nodes. Raises Unpredictable."""
        raise NotImplementedError

    def with_cpus(self, job: Submission, options: Sequence[Directive], cpus: int) -> Submission:
        """So that each task has this many."""
        return job

    def with_tasks(self, job: Submission, options: Sequence[Directive], tasks: int) -> Submission:
        return job

    def misspelling_in(self, line: str) -> str | None:
        """As `SBTACH`. Letters in front of the right name switch a directive off on purpose."""
        name, found = self.prefix[1:], re.match(r"#([A-Z]{3,7})\s+-", line)
        if not found or found[1].endswith(name):
            return None
        is_close = sorted(found[1]) == sorted(name) or difflib.get_close_matches(
            found[1], [name], cutoff=0.8
        )
        return found[1] if is_close else None

    def text_after_prefix(self, line: str) -> str | None:
        line = line.lstrip() if self.allows_indent else line
        return line[len(self.prefix) :] if line.startswith(self.prefix) else None


class Header(NamedTuple):
    options: list[Directive]  # the weakest first
    mistakes: list[Mistake]


def last_of(options: Sequence[Directive]) -> Mapping[str, Directive]:
    return {option.name: option for option in options}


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
