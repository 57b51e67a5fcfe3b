"""What every launcher offers. The base class serves those known only by their variables."""

import os
from collections.abc import Mapping

from mpiwhy.runtimes import libraries
from mpiwhy.runtimes.launch import Launch
from mpiwhy.runtimes.launchline import Grammar, LaunchLine, Option


class Launcher:
    """One launch, ready to be explained or edited. Edits go to `line` and `variables`."""

    grammar = Grammar(switches=())
    rank_count_options: tuple[str, ...] = ("n", "np")

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.line = LaunchLine(launch.words or [""], self.grammar, launch.programs)
        self.variables: dict[str, str | None] = {}
        self.left_to_user: list[str] = []
        # A line inside a script is out of reach, so variables serve there wherever they can.
        self.prefers_flags = launch.place is not None

    @property
    def name(self) -> str:
        is_srun = self.launch.launcher and self.launch.launcher.name == "srun"
        return os.path.basename(self.line.launcher) or ("srun" if is_srun else "the launcher")

    @property
    def wrapper(self) -> str | None:
        """A script of the user's that stands between the launcher and the program."""
        first = "".join(self.line.contexts[0].program[:1])
        known = {*self.launch.rank_program, "", "env", "taskset", "numactl"}
        return first if self.launch.rank_program and os.path.basename(first) not in known else None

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
        options = self.exports(name)
        if options and value is not None:
            for option in options:
                option.set(*([name, value] if len(option.values) == 2 else [f"{name}={value}"]))
        elif value is not None:
            self.forward(name, value)
        else:
            self.line.remove(lambda option: option in options)
            if name in self.launch.settings:
                self.variables[name] = None

    def set_variables(self, variables: Mapping[str, str | None]) -> None:
        for name, value in variables.items():
            self.set_variable(name, value)

    def forward(self, name: str, value: str) -> None:
        """Gives the ranks a variable that the line does not mention."""
        self.variables[name] = value

    def bind(self, cores: int) -> None:
        self.left_to_user.append(f"have {self.name} give each rank {cores} core(s) of its own")

    def bind_to_numa(self) -> None:
        self.left_to_user.append(f"have {self.name} bind each rank to one NUMA node")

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
        return libraries.why_it_spins(library, self.launch.settings)
