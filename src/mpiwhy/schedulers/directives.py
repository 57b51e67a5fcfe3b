"""What the commands that submit batch scripts share: how their options are read."""

import difflib
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mpiwhy import wording
from mpiwhy.cpulist import whole_number
from mpiwhy.schedulers.allocation import Allocation
from mpiwhy.schedulers.base import Env
from mpiwhy.topology.machine import Machine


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


class Submission(NamedTuple):
    command: list[str]  # the words that submit it, if they were given
    text: str
    has_directives: bool = True  # not if the text is a command that is to be wrapped


def last_of(options: Sequence[Directive]) -> Mapping[str, Directive]:
    return {option.name: option for option in options}


def with_line(text: str, number: int, *new: str) -> str:
    lines = text.split("\n")
    lines[number - 1 : number] = new
    return "\n".join(lines)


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
