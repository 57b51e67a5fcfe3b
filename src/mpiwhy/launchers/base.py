"""What every launcher offers. The base class serves those known only by their variables."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property

from mpiwhy.launchers import prefix_commands
from mpiwhy.launchers.cmdline import Context, Grammar, LaunchLine, Option
from mpiwhy.launchers.launch import Launch
from mpiwhy.launchers.prefix_commands import Wrapped
from mpiwhy.libraries import mpi


class Launcher:
    """One launch, ready to be explained or edited. Edits go to `line` and `variables`."""

    grammar = Grammar()  # of any version
    rank_count_options: tuple[str, ...] = ("n", "np")
    global_options: tuple[str, ...] = ()  # those exports that reach every program of the line

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.release = launch.launcher.release if launch.launcher else ()
        words = launch.words or [""]
        self.line = LaunchLine(words, self.own_grammar(), launch.programs, prefix_commands.GRAMMARS)
        self.variables: dict[str, str | None] = {}
        self.left_to_user: list[str] = []
        # A line inside a script is out of reach, so variables serve there wherever they can.
        self.prefers_flags = launch.place is not None

    def own_grammar(self) -> Grammar:
        return self.grammar

    @property
    def binds_across_packages(self) -> bool:
        """Whether the cores of one rank may lie in several."""
        return True

    @property
    def cpus_per_core(self) -> int:
        """How many of a core's hardware threads a rank gets."""
        return self.launch.cpus_per_core

    @property
    def name(self) -> str:
        is_srun = self.launch.launcher and self.launch.launcher.name == "srun"
        return os.path.basename(self.line.launcher) or ("srun" if is_srun else "the launcher")

    @property
    def wrapper(self) -> str | None:
        """A script of the user's that stands between the launcher and the program."""
        first = "".join(prefix_commands.split(self.line.contexts[0].program)[1][:1])
        known = {*self.launch.rank_program, ""}
        return first if self.launch.rank_program and os.path.basename(first) not in known else None

    def wrapped(self, context: Context) -> Wrapped:
        return Wrapped(context.program, self.launch.rank_program)

    @cached_property
    def as_typed(self) -> "Launcher":
        return type(self)(self.launch)

    def sets_itself(self, name: str) -> bool:
        """Whether the ranks' value of a variable is the work of the launcher or of its line."""
        by_env = any(name in self.wrapped(context).assigned for context in self.line.contexts)
        return by_env or bool(self.exports(name))

    def given(self, name: str) -> str | None:
        """A variable as the launcher got it, as far as that can be told."""
        launch = self.launch
        if name not in launch.settings:
            return None
        return (launch.caller_settings if self.as_typed.sets_itself(name) else launch.settings).get(
            name
        )

    def variable(self, name: str) -> str:
        """One that the launcher reads itself, and may keep from the ranks."""
        return self.given(name) or self.launch.caller_settings.get(name, "")

    def exports(self, name: str) -> list[Option]:
        """The options that give the ranks a value for this variable."""
        return []

    def setting(self, name: str) -> str | None:
        """A variable as the user set it, worded for a sentence."""
        if options := self.exports(name):
            return f"`{options[-1]}`"
        value = self.launch.settings.get(name)
        return None if value is None else f"{name}={value}"

    def set_variable(self, name: str, value: str | None) -> None:
        options, lacking = self.exports(name), []
        for context in self.line.contexts:
            wrapped = self.wrapped(context)
            is_exported = any(
                o in context.options or o.name in self.global_options for o in options
            )
            if not wrapped.set_variable(name, value) and not is_exported:
                lacking.append(context)
            context.program = wrapped.words
        if value is None:
            self.line.remove(lambda option: option in options)
            if name in self.launch.settings:
                self.variables[name] = None
            return
        for option in options:
            option.set(*([option.values[0], value] if option.values[1:] else [f"{name}={value}"]))
        if lacking:
            self.forward(name, value, lacking)

    def set_variables(self, variables: Mapping[str, str | None]) -> None:
        for name, value in variables.items():
            self.set_variable(name, value)

    def forward(self, name: str, value: str, contexts: list[Context]) -> None:
        """Gives a variable to those programs for which the line does not set it."""
        self.variables[name] = value

    def bind(self, cores: int) -> None:
        self.left_to_user.append(f"have {self.name} give each rank {cores} core(s) of its own")

    def bind_to_numa(self) -> None:
        self.left_to_user.append(f"have {self.name} bind each rank to one NUMA node")

    def heed_command(self, command: Sequence[str]) -> None:
        """After the edits: what the commands around the launcher mean for them."""

    def end_job_with_a_rank(self) -> None:
        """Most launchers do, unless they are told not to."""

    def why_not_forwarded(self, to_other_nodes: bool) -> str | None:
        """How this launcher comes to keep a variable from the ranks, if it does."""
        return None

    def unbind(self) -> None:
        self.left_to_user.append(f"turn off the binding of {self.name}")

    def why_bound(self) -> str | None:
        """The flag, variable or default by which this launcher pinned the ranks."""
        return None

    def why_spinning(self) -> str:
        library = self.launch.library
        if library and library.name == "openmpi":
            return f"Under {self.name}, Open MPI never turns on yielding by itself."
        return mpi.why_it_spins(library, self.launch.settings)
