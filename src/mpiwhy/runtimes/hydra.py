"""Hydra, the mpiexec of MPICH and of the libraries derived from it."""

from mpiwhy.runtimes.launcher import Launcher
from mpiwhy.runtimes.launchline import Grammar, Option

_SWITCHES = """
    genvnone genvall envnone envall enable-x disable-x verbose v info print-all-exitcodes profile
    prepend-rank l disable-auto-cleanup disable-hostname-propagation pmi-port skip-launch-node
    report-bindings aps mps gdb tv silent-abort nolocal print-rank-map prepend-timestamp prot rr
    check-mpi check_mpi trace norun
"""
_CUTS = ("genvnone", "genvlist", "envnone", "envlist")
_BINDING = ("bind-to", "binding")


class Hydra(Launcher):
    grammar = Grammar(set(_SWITCHES.split()), pairs=("genv", "env"))

    def exports(self, name: str) -> list[Option]:
        options = self.line.find("genv", "env")
        return [each for each in options if "".join(each.values[:1]).partition("=")[0] == name]

    def forward(self, name: str, value: str) -> None:
        if self.line.find(*_CUTS):
            self.line.add("-env", name, value, everywhere=True)  # Intel's -envnone defeats -genv
        else:
            self.variables[name] = value

    def _set_binding(self, policy: str) -> None:
        self.line.remove(lambda option: option.name == "map-by")
        if options := self.line.find(*_BINDING):
            for option in options:
                option.set(policy)
        elif self.prefers_flags and "HYDRA_BINDING" not in self.launch.settings:
            self.line.add("-bind-to", policy)
        else:
            self.variables["HYDRA_BINDING"] = policy

    def bind(self, cores: int) -> None:
        self._set_binding("core" if cores == 1 else f"core:{cores}")

    def end_job_with_a_rank(self) -> None:
        self.line.remove(lambda option: option.name == "disable-auto-cleanup")

    def bind_to_numa(self) -> None:
        self._set_binding("numa")

    def why_not_forwarded(self, to_other_nodes: bool) -> str | None:
        cuts = self.line.find(*_CUTS)
        return f"`{cuts[0]}` holds it back" if cuts else None

    def unbind(self) -> None:
        if self.why_bound():
            self._set_binding("none")

    def why_bound(self) -> str | None:
        options = self.line.find(*_BINDING)
        source = f"`{options[0]}`" if options else self.setting("HYDRA_BINDING")
        return f"{source} sets the binding" if source and "none" not in source else None
