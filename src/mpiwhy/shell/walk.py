"""Walks through a script, and notes the commands of interest with their variables."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from tree_sitter import Node

from mpiwhy.shell import tools
from mpiwhy.shell.conditions import Outcome
from mpiwhy.shell.state import State, TooLong, Unknowns, Variable, is_known
from mpiwhy.shell.streams import Streams
from mpiwhy.shell.syntax import Source, Span, parsed, span_of
from mpiwhy.shell.words import Word

MOST_STEPS = 50_000
_VARIABLES_A_STEP = 300  # a branch copies them all
MOST_AT_ONCE = 512
_DEEPEST = 12  # functions and files inside each other
_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
_SETUP_COMMANDS = "module|ml|spack|conda|mamba|micromamba|uenv|vpkg_require"
_SETUP_FILES = (
    r"(?i).*(rc|profile|activate|conda\.sh|conda .*hook.*|vars\.c?sh|setup-env\.sh"
    r"|(/etc/|/init/|lmod|modules).*)\W*"
)
_SUCCEED = ("true", ":", "echo", "printf", "mkdir", "ulimit", "cp", "ln", "touch", "date")
_DECLARE = ("export", "declare", "typeset", "local", "readonly")


class Command(NamedTuple):
    line: int
    words: list[Word]
    start: int | None  # in bytes; None in another file, or in a text that `eval` runs
    state: State
    beside: tuple[int, ...]  # the earlier ones that may still run in the background
    is_parsed: bool = True


@dataclass
class Start:
    """What a script finds."""

    state: State
    unknowns: Unknowns
    read: Callable[[str], str | None]  # a file of this machine
    outputs: Mapping[tuple[str, ...], str] = field(default_factory=dict)  # of certain commands
    stand_ins: Collection[str] = ()
    trusts_unset: bool = True
    steps: int = 0  # that the walk took
    others: set[str] = field(default_factory=set)  # the names of the other commands that it met
    is_csh: bool = False  # its simple commands read like those of sh


class _Walk(Streams):
    def __init__(self, script: Source, start: Start, wanted: Callable[[list[str]], bool]) -> None:
        self.script = self.source = script
        self.start, self.wanted = start, wanted
        self.state, self.unknowns = start.state.copy(), start.unknowns
        self.trusts_unset, self.stand_ins = start.trusts_unset, set(start.stand_ins)
        self.line, self.steps, self.loops = 1, 0, []
        self.found: list[Command] = []
        self.in_background: list[int] = []
        self.returns, self.shadowed = [], []
        self.input, self.output, self.late_words = None, [], {}

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MOST_STEPS:
            raise TooLong

    def run(self, nodes: Sequence[Node]) -> Outcome:
        outcome: Outcome = True
        for node, following in zip(nodes, [*nodes[1:], None], strict=False):
            if not self.state.is_reached or not node.is_named or node.type == "comment":
                continue
            self._spend(1 + len(self.state.variables) // _VARIABLES_A_STEP)
            if self.source is self.script:
                self.line = node.start_point[0] + 1
            if following and following.type == "&":
                first = len(self.found)
                self.in_subshell(partial(self._statement, node))
                self.in_background += range(first, len(self.found))
                outcome = True
            else:
                outcome = self._statement(node)
        return outcome

    def _statement(self, node: Node) -> Outcome:
        is_simple = node.type in ("command", "declaration_command", "variable_assignment")
        is_broken = node.has_error and (
            is_simple or any(part.is_error or part.is_missing for part in node.children)
        )
        follow: Callable[[Node], Outcome] | None = getattr(self, f"on_{node.type}", None)
        return follow(node) if follow and not is_broken else self.not_parsed(node)

    def not_parsed(self, node: Node) -> Outcome:
        """Whatever looks like an assignment or a command of interest in it may be one."""
        cause = f"mpiwhy cannot follow the shell syntax from line {self.line}"
        for at, text in enumerate(self.source.text(node).split("\n")):
            text = re.sub(r"(^|\s)#.*", "", text)
            for name in re.findall(r"\b([A-Za-z_]\w*)\+?=", text):
                mark = self.unknowns.mark(f"${name}", cause)
                self.state.assign(name, mark, export="export" in text)
            if (words := re.findall(r"[^\s;&|()]+", text)) and self.wanted(words):
                line = self.line + at * (self.source is self.script)
                typed = [Word(word, None) for word in words]
                self._note(Command(line, typed, None, self.state.copy(), (), is_parsed=False))
        return None

    def _note(self, command: Command) -> None:
        if not self.is_rehearsal:
            self.found.append(command)

    def on_function_definition(self, node: Node) -> Outcome:
        name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
        if name and body:
            self.state.functions[self.source.text(name)] = self.source, body
        return True

    def on_command(self, node: Node) -> Outcome:
        line, parts = self.line, node.named_children
        self._spend(len(parts) // 4)
        settings = [part for part in parts if part.type == "variable_assignment"]
        typed = [p for p in parts if p not in settings and not p.type.endswith("_redirect")]
        words = self.words(typed + self.late_words.pop(node.id, []))
        words = [Word(text, self._own(span)) for text, span in words]
        outer: dict[str, Variable | None] = {}

        def set_meanwhile(name: str, values: Sequence[str], span: Span | None) -> None:
            outer.setdefault(name, self.state.variables.get(name))
            self.state.assign(name, *values, at=span, export=bool(words))

        for setting in settings:
            set_meanwhile(*self._assignment(setting))
        if words and words[0].text == "time" and words[1:] and re.match(r"-p$|[^-]", words[1].text):
            words = words[1 + (words[1].text == "-p") :]
            while words and (found := re.fullmatch(r"(?s)([A-Za-z_]\w*)=(.*)", words[0].text)):
                set_meanwhile(found[1], [found[2]], None)
                words = words[1:]
        if not words:
            return True
        self.line, given = line, self.input
        for part in parts:
            if part.type == "herestring_redirect":
                self.input = self.text(part.named_children[-1:]) + "\n"
        outcome, self.input = self._command(words, self._own(span_of(node))), given
        self._restore(outer)
        return outcome

    def _enter(
        self, source: Source, nodes: Sequence[Node], arguments: Sequence[str] | None
    ) -> Outcome:
        """A function or a file, which `return` leaves."""
        if len(self.returns) > _DEEPEST:
            raise TooLong
        line, outer, kept = self.line, self.source, self.state.arguments
        self.source, self.state.arguments = source, kept if arguments is None else tuple(arguments)
        self.returns.append([])
        outcome, returned = self.run(nodes), self.returns.pop()
        self.meet(returned, "call", line)
        self.source, self.line = outer, line
        self.state.arguments = self.state.arguments if arguments is None else kept
        return None if returned else outcome

    def _file(self, name: str) -> str | None:
        path = self.state.path(name)
        if path in self.state.files or not is_known(path):
            return self.state.files.get(path)
        return self.start.read(path)

    def _source(self, words: list[str]) -> Outcome:
        is_setup = bool(re.fullmatch(_SETUP_FILES, self.unknowns.shown(words[1])[-200:]))
        text = None if is_setup else self._file(words[1])
        if text is None or not is_known(text) or (source := parsed(text)).root.has_error:
            self._not_seen(words, is_setup)
            return True
        return self._enter(source, source.root.children, words[2:] or None)

    def _child_shell(self, words: list[str]) -> bool:
        """Whether the command is a shell script that could be followed."""
        if os.path.basename(words[0]) in _SHELLS:
            words = [word for word in words[1:] if not re.fullmatch("-[elux]+", word)]
            is_inline = words[:1] == ["-c"] and len(words) > 1
            text = words[1] if is_inline else self._file(words[0]) if words else self.input
            words = words[2:] if is_inline else words
        else:
            text = self._file(words[0]) if "/" in words[0] else None
            text = text if re.match(rf"#!.*\b({'|'.join(_SHELLS)})\b", (text or "")[:200]) else None
        if not text:
            return False

        def child() -> Outcome:
            variables, source = self.state.variables.items(), parsed(text)
            self.state.variables = {
                name: v for name, v in variables if v.is_exported or not v.values
            }
            return self._enter(source, source.root.children, words[1:])

        self.in_subshell(child)
        return True

    def _leave(self, to: list[State]) -> None:
        to.append(self.state.copy())
        self.state.is_reached = False

    def _set(self, words: list[str]) -> None:
        state, text = self.state, " ".join(words)
        if words[:1] == ["--"] or (words and words[0][:1] not in "-+"):
            state.arguments = tuple(words[words[0] == "--" :])
        elif found := re.search(r"(?<!\S)([-+])(?:[b-z]*a[b-z]*\b|o allexport)", text):
            state.exports_all = found[1] == "-"

    def _builtin(self, typed: list[Word]) -> bool:
        """Whether it is one that succeeds, and has been followed."""
        state, words = self.state, [word.text for word in typed]
        match words:
            case ["cd" | "pushd", *rest]:
                target = rest[-1] if rest else "".join(self.values("HOME"))
                is_plain = target != "-" and is_known(target[:1])
                state.directory = state.path(target) if is_plain else "/" + self.unknown("cd")
            case ["popd", *_]:
                state.directory = "/" + self.unknown("popd")
            case ["pwd", *_]:
                self.output.append(state.directory + "\n")
            case ["exit", *_]:
                self._leave([])
            case ["return", *_] if self.returns:
                self._leave(self.returns[-1])
            case ["break" | "continue" as verb, *rest] if self.loops:
                depth = int(rest[0]) if rest and re.fullmatch("[1-9]", rest[0]) else 1
                exits = self.loops[-min(depth, len(self.loops))]
                self._leave(exits.breaks if verb == "break" else exits.continues)
            case ["shift", *rest]:
                count = "".join(rest) or "1"
                is_plain = is_known(*state.arguments) and bool(re.fullmatch("[0-9]", count))
                state.arguments = (
                    state.arguments[int(count) :] if is_plain else (self.unknown("shift"),)
                )
            case ["setenv" | "unsetenv" | "set" | "@", _, *_] if self.start.is_csh:
                self._assign_in_csh(typed)
            case ["set", *rest]:
                self._set(rest)
            case ["wait", *_]:
                self.in_background = []
            case ["let", *sums]:
                for each in sums:
                    self.number(each)
            case [verb, *rest] if verb in _DECLARE:
                self._declare_words(verb, "", [Word(word, None) for word in rest])
            case _ if re.fullmatch(_SETUP_COMMANDS, words[0]):
                if not {"list", "li", "avail", "av", "show"} & set(words[1:3]):
                    self._not_seen(words, is_setup=True)
            case _:
                return False
        return True

    def _command(self, typed: list[Word], span: Span | None) -> Outcome:
        words = [word.text for word in typed]
        match words:
            case [name, *arguments] if name in self.state.functions:
                source, body = self.state.functions[name]
                self.shadowed.append({})
                outcome = self._enter(source, [body], arguments)
                self._restore(self.shadowed.pop())
                return outcome
            case ["exec" | "command" | "builtin", first, *_] if not first.startswith("-"):
                outcome = self._command(typed[1:], span)
                self.state.is_reached &= words[0] != "exec"
                return outcome
            case ["source" | ".", _, *_]:
                return self._source(words)
            case ["eval", first, *_] if not is_known(first[:1]) and not self.wanted(words[1:]):
                shown = self.unknowns.shown(" ".join(words))
                self._not_seen(words, bool(re.search("conda|mamba|spack|module|pyenv", shown)))
                return True
            case ["eval", *rest]:
                source = parsed(" ".join(rest))
                return self._enter(source, source.root.children, None)
            case ["test", *rest]:
                return self.test(rest)
            case ["false", *_]:
                return False
            case ["read" | "mapfile" | "readarray" | "getopts", *names] | ["printf", "-v", *names]:
                for name in filter(str.isidentifier, [*names, "OPTARG", "OPTIND", "REPLY"]):
                    self.state.assign(name, self.unknown(" ".join(words)))
                return None
            case _ if self._builtin(typed):
                return True
        if self.wanted(words):
            start, beside = span.start if span else None, tuple(self.in_background[:MOST_AT_ONCE])
            self._note(Command(self.line, typed, start, self.state.copy(), beside))
        elif self._child_shell(words):
            return None
        else:
            self.start.others.add(words[0])
        self.output.append(self._printed(words))
        return True if words[0] in _SUCCEED else None

    def _printed(self, words: list[str]) -> str:
        if words == ["nproc"] and (threads := self.state.environment.get("OMP_NUM_THREADS")):
            return threads.partition(",")[0] + "\n"  # GNU's nproc heeds it
        if words[:-1] in (["which"], ["command", "-v"], ["type", "-p"], ["type", "-P"]):
            self.stand_ins.add(words[-1])  # for its path, since it starts the same program
            return words[-1] + "\n"
        if tuple(words) in self.start.outputs:
            return self.start.outputs[tuple(words)]
        given = self.input if self.input is not None and is_known(self.input) else None
        if words == ["cat"] and self.input is not None:
            return self.input
        if words[0] in ("sed", "rm", "mv", "cp", "tee") and words[-1:] != words[:1]:
            changes = words[0] != "sed" or any(word.startswith("-i") for word in words)
            if changes and (path := self.state.path(words[-1])) in self.state.files:
                self.state.files[path] = "" if words[0] == "rm" else self.unknown(" ".join(words))
        is_plain = words[0] == "echo" or is_known(*words)
        if is_plain and (text := tools.output_of(words, given, self._written)) is not None:
            return text
        return self.unknown(" ".join(words), (self.input or "") + "".join(words))


def commands_in(script: Source, start: Start, wanted: Callable[[list[str]], bool]) -> list[Command]:
    """In the order in which they would run. Raises TooLong."""
    walk = _Walk(script, start, wanted)
    try:
        walk.run([script.root] if script.root.is_error else script.root.children)
    except RecursionError as error:
        raise TooLong from error
    start.steps = walk.steps
    return walk.found
