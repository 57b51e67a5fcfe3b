"""A launcher's command line, split so that one option can be changed and the rest kept as typed."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Grammar:
    """Names are given without their dashes. Any other option takes one value."""

    switches: Collection[str]
    pairs: Collection[str] = ()  # take two values, or one that holds "="
    glued_letters: str = ""  # getopt's `-n4`


@dataclass(eq=False)
class Option:
    words: list[str]
    name: str
    values: list[str]

    def __str__(self) -> str:
        return " ".join(self.words)

    def set(self, *values: str) -> None:
        if len(self.words) == 1 and len(self.values) == len(values) == 1:
            self.words = [self.words[0].removesuffix(self.values[0]) + values[0]]
        else:
            self.words = [self.words[0], *values]
        self.values = list(values)


@dataclass
class Context:
    """One program and its options; an MPMD line has several."""

    options: list[Option] = field(default_factory=list)
    program: list[str] = field(default_factory=list)


def _take_option(words: Sequence[str], grammar: Grammar, program_hints: Collection[str]) -> Option:
    flag = words[0]
    name, equals, value = flag.lstrip("-").partition("=")
    if not flag.startswith("--") and len(flag) > 2 and flag[1] in grammar.glued_letters:
        return Option([flag], flag[1], [flag[2:]])
    if equals:
        return Option([flag], name, [value])
    following = words[1] if len(words) > 1 else "-"
    if name in grammar.pairs:
        taken = 1 if "=" in following else 2
    elif name in grammar.switches or not name or following.startswith("-"):
        taken = 0
    else:  # a switch that we do not know is followed by the program, and only by it
        is_program = os.path.basename(following) in program_hints
        taken = int(not is_program or any(os.path.basename(w) in program_hints for w in words[2:3]))
    return Option(list(words[: 1 + taken]), name, list(words[1 : 1 + taken]))


class LaunchLine:
    def __init__(self, words: Sequence[str], grammar: Grammar, program_hints: Collection[str] = ()):
        self.launcher = words[0]
        self.contexts = [Context()]
        self._grammar = grammar
        at = 1
        while at < len(words):
            context = self.contexts[-1]
            if words[at] == ":":
                self.contexts.append(Context())
            elif context.program or not words[at].startswith("-"):
                context.program.append(words[at])
            else:
                context.options.append(_take_option(words[at : at + 3], grammar, program_hints))
                at += len(context.options[-1].words) - 1
            at += 1

    def words(self) -> list[str]:
        words = [self.launcher]
        for context in self.contexts:
            words += [
                *(w for option in context.options for w in option.words),
                *context.program,
                ":",
            ]
        return words[:-1]

    def find(self, *names: str) -> list[Option]:
        return [option for each in self.contexts for option in each.options if option.name in names]

    def add_to(self, context: Context, *words: str) -> None:
        context.options.insert(0, _take_option(words, self._grammar, ()))

    def add(self, *words: str, everywhere: bool = False) -> None:
        for context in self.contexts if everywhere else self.contexts[:1]:
            self.add_to(context, *words)

    def remove(self, unwanted: Callable[[Option], bool]) -> None:
        for context in self.contexts:
            context.options = [option for option in context.options if not unwanted(option)]
