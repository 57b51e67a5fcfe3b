"""What a shell script in front of the program does for one rank. The script is never run.

A script that runs one command is followed statement by statement. Any other is only searched for
what would make a prediction wrong.
"""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from mpiwhy.errors import Unpredictable
from mpiwhy.launchers import prefix_commands, programs
from mpiwhy.launchers.base import Launcher
from mpiwhy.launchers.hosts import Share

MOST_RANKS = 512  # on a node; each takes a walk through the script
_ONLY_TELL = ("echo", "printf", "basename", "dirname", "which", "ls", "realpath")
# A command that sets CPUs, unless it only asks for them. numactl may place memory alone.
_PINS = re.compile(
    r"\b(?:taskset(?! +-c?pc? +\S+ *(?:$|[)|;`\"]))|hwloc-bind(?! +--get)|likwid-pin"
    r"|numactl(?=.{0,200}?(?:\s-[CNc]|-\w*cpu|\s\"?\$\{?[A-Za-z_])))\b",
    re.MULTILINE,
)

Read = Callable[[str], str | None]  # a file's text, if it can be read


class Script(NamedTuple):
    """One that was followed. The defaults stand for none."""

    name: str = ""
    words: tuple[str, ...] = ()  # the command that it runs, behind an `env` with its changes
    unknown: frozenset[str] = frozenset()  # variables whose values only running it would tell

    @property
    def assigned(self) -> set[str]:
        return prefix_commands.Wrapped(self.words).assigned

    @property
    def pins(self) -> bool:
        return any(wrapper.pins for wrapper in prefix_commands.split(self.words)[0])


def code_of(words: Sequence[str], read: Read) -> str | None:
    """The code, without comments, if the words start with a shell script that can be read."""
    if programs.runs_other_programs(words[0]):
        flag, word = [*words[1:3], "", ""][:2]
        text = word if re.fullmatch("-[a-z]*c", flag) else read(flag)
    else:
        text = read(words[0])
        is_shells = re.match(r"#!.*sh\b", text or "") or words[0].endswith(".sh")
        text = text if is_shells else None
    return text and re.sub(r"(?m)(?<!\S)#.*", "", text)


def search(name: str, code: str) -> set[str]:
    """The variables that a script which was not followed may set. Raises if it may pin."""
    if command := _PINS.search(code):
        raise Unpredictable(f"the script that {name} runs chooses CPUs itself, with {command[0]}")
    return set(re.findall(r"\b([A-Z]\w*+)=", code))


def rank_variables(launcher: Launcher, share: Share, local_rank: int) -> dict[str, str]:
    """Those by which the launcher tells a rank who it is."""
    values = {launcher.local_rank_variable: local_rank}
    values |= dict.fromkeys(launcher.local_size_variables, len(share.ranks))
    for scheme in launcher.schemes[:1]:
        values |= {scheme.rank: share.ranks[local_rank]}
        values |= dict.fromkeys(scheme.sizes, share.job_ranks)
    return {name: str(value) for name, value in values.items() if name}


def _is_the_program(wrapper: Sequence[str], words: list[str]) -> bool:
    """Also any command that could pin the script itself, so that there are then two."""
    from mpiwhy.shell.state import is_known

    name = os.path.basename(words[0])
    if words == list(wrapper) or name in _ONLY_TELL:
        return False
    is_program = "/" in words[0] or programs.is_python(name) or not is_known(name)
    is_program |= bool(programs.by_command(words))
    return is_program or name in prefix_commands.GRAMMARS or words[-1] == wrapper[-1]


def follow(
    wrapper: Sequence[str], env: Mapping[str, str], of_rank: Mapping[str, str], read: Read
) -> Script:
    """Empty unless the words start a script that runs one command, which can be told."""
    # The parser is slow to import, and the report of every run imports this file.
    from mpiwhy.shell.state import State, TooLong, Unknowns, Variable, is_known
    from mpiwhy.shell.syntax import Source
    from mpiwhy.shell.walk import Start, commands_in

    env = {**env, **of_rank}
    state = State({name: Variable((value,), True) for name, value in env.items()}, (), ".")
    state.foreign = ("PMI", *(re.sub("_.*", "_", name) for name in of_rank))
    try:
        # `read` knows the launch's directory, and would look for a bare name on the PATH.
        start = Start(state, Unknowns(), lambda path: read(os.path.join(".", path)))
        found = commands_in(Source(shlex.join(wrapper)), start, partial(_is_the_program, wrapper))
    except TooLong:
        return Script()
    if len(found) != 1 or not found[0].is_parsed:
        return Script()
    words, after = [word.text for word in found[0].words], found[0].state
    if not is_known(*words) or any(not each.is_setup for each in after.unseen):
        return Script()
    changed = {name: value for name, value in after.environment.items() if env.get(name) != value}
    unknown = frozenset(name for name, value in changed.items() if not is_known(value))
    unset = (
        word for name in sorted({*env} - {*after.environment} | unknown) for word in ("-u", name)
    )
    assigned = (f"{name}={value}" for name, value in changed.items() if name not in unknown)
    return Script(wrapper[0], ("env", *unset, *assigned, *words), unknown)
