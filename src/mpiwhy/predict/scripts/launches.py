"""Which commands of a script are launches, and which launcher each of them means."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence

from mpiwhy.errors import Unpredictable, UserError, not_modelled
from mpiwhy.launchers import programs
from mpiwhy.launchers.registry import by_name, launchers
from mpiwhy.libraries.mpi import Software
from mpiwhy.placement.in_front import TOOLS, is_launch, read_front
from mpiwhy.predict.launcher_choice import (
    NAME_IT,
    Choice,
    fits,
    guess,
    identify,
    instead_of,
    named_in,
)
from mpiwhy.predict.scripts.doubts import SET_IT
from mpiwhy.shell.state import State, Unknowns, is_known

_NOT_MODELLED = r"lrun|poe|runjob|mpiexec_mpt|ccc_mprun|(my|likwid-)mpirun|charmrun"
_TAKE_NAMES = r"""(?x)echo|printf|which|type|command|hash|whereis|ls|ldd|file|readlink|realpath|man
    |alias|cat|e?grep|p?kill(all)?|pgrep|ln|cp|mv|rm|mkdir|touch|chmod|sed|awk|tee|trap|c?make"""
_NAMES_A_LAUNCHER = r"(?i)\$\W*\w*(mpi_?(run|exec|cmd)|srun|launch|para_?(prefix|run)|do_parallel)"


def may_launch(unknowns: Unknowns, words: Sequence[str]) -> bool:
    name = os.path.basename(words[0])
    if re.fullmatch(_TAKE_NAMES, name) or (
        name == "mpiwhy" and words[1:2] in (["check"], ["plan"])
    ):
        return False
    for at, word in enumerate(words[:40]):
        if is_launch(words[at : at + 3]) or re.fullmatch(_NOT_MODELLED, os.path.basename(word)):
            return not programs.is_a_question(words[at:])
    has_count = words[1:2] in (["-n"], ["-np"])
    return not is_known(name) and bool(
        has_count or re.match(_NAMES_A_LAUNCHER, unknowns.shown(name))
    )


def start_of_launch(words: Sequence[str]) -> int:
    """After mpiwhy or a profiler with its options, if one stands in front."""
    first = next((at for at in range(len(words)) if is_launch(words[at : at + 3])), 0)
    tools = [at for at, word in enumerate(words[:first]) if os.path.basename(word) in TOOLS]
    starts = range(tools[0] + 1, first + 1) if tools else ()
    return next((at for at in starts if programs.find_checked(words[at:]) is not None), 0)


def place_of_launcher(words: Sequence[str], unknowns: Unknowns) -> int:
    """Raises Unpredictable if it is not known, or behind a command that is not followed."""
    if (at := programs.find_checked(words)) is not None:
        return at
    if found := unknowns.within(os.path.basename(words[0])):
        raise Unpredictable(found[0].cause, SET_IT)
    names = (name for name in map(os.path.basename, words) if re.fullmatch(_NOT_MODELLED, name))
    if not (name := next(names, "")) and is_launch(rest := read_front(words)[0].rest):
        return len(words) - len(rest)
    raise not_modelled(f"`{name or unknowns.shown(words[0])}`")


def _implied_by(modules: str) -> Software | None:
    """By a toolchain, as in `GROMACS/2024.1-foss-2023b`."""
    kinds = (k for k in launchers() if k.modules and re.search(k.modules, modules, re.IGNORECASE))
    return next((Software(kind.key, None) for kind in kinds), None)


def _perhaps_brought(modules: str, here: Software, words: Sequence[str]) -> Choice | None:
    """In place of the launcher that is installed here."""
    for kind in (kind for kind in launchers() if kind.vendors_modules and kind.key != here.name):
        other = Software(kind.key, None)
        if fits(other, words) and re.search(kind.vendors_modules, modules, re.IGNORECASE):
            why = f"the script's modules may bring their own {os.path.basename(words[0])}"
            return Choice([other, here], why_assumed=why)
    return None


class Launchers:
    """Only those on the user's own PATH are asked for their version, never a script's own."""

    def __init__(self, asked: Software | None, env: Mapping[str, str]) -> None:
        self._asked, self._env = asked, env
        self._installed: dict[str, tuple[Software, str] | None] = {}

    def installed(self, name: str) -> tuple[Software, str] | None:
        if name not in self._installed:
            try:
                self._installed[name] = identify([name], None, os.environ)
            except UserError:
                self._installed[name] = None
        return self._installed[name]

    def scheduler_release(self, step_command: str) -> tuple[int, ...]:
        kind = programs.by_command([step_command])
        if self._asked and self._asked.version and by_name(self._asked.name) is kind:
            return self._asked.release
        found = self.installed(step_command) if kind and kind.scheduler else None
        return found[0].release if found else ()

    def meant_by(self, words: Sequence[str], state: State) -> Choice:
        """Raises Unpredictable."""
        if own := programs.site_launcher(words):
            return Choice([own])
        name, ours = os.path.basename(words[0]), self._env.get("PATH", "")
        path = state.environment.get("PATH", ours)
        added = path.partition(ours)[0] if ours else path
        loads = " ".join(
            " ".join(each.words)
            for each in state.unseen
            if {"load", "add", "swap", "switch"} & {*each.words}
            or each.words[0] in ("ml", "source", ".")
        )
        hints = (
            self._asked,
            named_in(words[0]),
            named_in(added),
            named_in(loads),
        )
        wanted = next((each for each in hints if fits(each, words)), None)
        if not wanted and (implied := _implied_by(loads)):
            if by_name(implied.name).versions:
                wanted = implied if fits(implied, words) else None
            elif programs.by_command(words) is by_name("unknown"):
                return Choice([implied], why_assumed=f"the script's modules bring their own {name}")
        is_elsewhere = "/" in words[0] or shutil.which(name, path=added)
        here = self.installed(name)
        if here and is_elsewhere and not by_name(here[0].name).scheduler:
            here = (
                here
                if here[1] == os.path.realpath(shutil.which(words[0], path=path) or "")
                else None
            )
        if here and (not wanted or wanted in (here[0], Software(here[0].name, None))):
            other = None if wanted else instead_of(here[0], list(words), bool(loads))
            other = other or (None if wanted else _perhaps_brought(loads, here[0], words))
            return other or Choice([here[0]], here[1])
        if assumed := programs.assumed(words, wanted):
            return Choice([assumed])
        if guessed := guess(list(words), wanted, state.environment):
            return guessed
        raise Unpredictable(f"mpiwhy cannot tell which {name} it would be", NAME_IT)
