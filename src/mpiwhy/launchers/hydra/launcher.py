"""Hydra, the mpiexec of MPICH and of the libraries derived from it."""

from mpiwhy.launchers.base import Launcher
from mpiwhy.launchers.cmdline import Context, Grammar, Option

# From `options.c` of MPICH 4.0 to 5.0, and from what Intel MPI 2021.19 says to `-OPTION -help`.
# No name means different things to the two, so one grammar serves both.
_OPTIONS = Grammar(
    switches="""
        debug disable-auto-cleanup|dac disable-hostname-propagation disable-x enable-auto-cleanup
        enable-hostname-propagation enable-x envall envnone genvall genvnone help|h info
        pmi-port prepend-rank|l print-all-exitcodes profile report-bindings skip-launch-node
        verbose|v version hybrid-hosts
        aps check-mpi|check_mpi|check gdb gdb-ia ilp64 mps noconf nolocal norun ordered-output
        pmi-aggregate pmi-noaggregate prepend-timestamp print-rank-map prot rr silent-abort trace
        trace-collectives trace-imbalance trace-pt2pt tv v6
    """,
    valued="""
        bind-to|binding configfile demux envlist errfile-pattern|errfile genvlist gpus-per-proc|g
        gpu-subdevs-per-proc hostfile|f hosts|host|hostlist|machines|machinelist iface
        launcher|bootstrap launcher-exec|bootstrap-exec localhost machine machinefile map-by membind
        memory-alloc-kinds n nameserver np order-nodes outfile-pattern|outfile output-from
        ppn|perhost|grr prepend-pattern rankmap rmk topolib usize wdir
        bootstrap-exec-args cpu-bind envexcl gdb-args gdba genvexcl gpath|path gtool gtoolfile gwdir
        hosts-group pmi-connect rsh|r s tree-width|branch-count tune tva
    """,
    assignments="genv env",
    ignores_case=True,
)
_CUTS = ("genvnone", "genvlist", "envnone", "envlist")
_EXCLUSIONS = ("genvexcl", "envexcl")


class Hydra(Launcher):
    grammar = _OPTIONS
    global_options = ("genv",)

    def exports(self, name: str) -> list[Option]:
        options = self.line.find("genv", "env")
        return [each for each in options if "".join(each.values[:1]).partition("=")[0] == name]

    def forward(self, name: str, value: str, contexts: list[Context]) -> None:
        excluded = (option.value.split(",") for option in self.line.find(*_EXCLUSIONS))
        is_cut = self.line.find(*_CUTS) or any(name in names for names in excluded)
        if is_cut or self.variable("HYDRA_ENV").lower() == "none":
            for context in contexts:
                self.line.add_to(context, "-env", name, value)  # Intel's -envnone defeats -genv
        else:
            self.variables[name] = value

    def _set_binding(self, policy: str) -> None:
        self.line.drop("map-by")
        if self.variable("HYDRA_MAPPING"):
            self.variables["HYDRA_MAPPING"] = None
        if options := self.line.find("bind-to"):
            for option in options:
                option.set(policy)
        elif self.prefers_flags and not self.variable("HYDRA_BINDING"):
            self.line.add("-bind-to", policy)
        else:
            self.variables["HYDRA_BINDING"] = policy

    def bind(self, cores: int) -> None:
        self._set_binding("core" if cores == 1 else f"core:{cores}")

    def end_job_with_a_rank(self) -> None:
        self.line.drop("disable-auto-cleanup")

    def bind_to_numa(self) -> None:
        self._set_binding("numa")

    def why_not_forwarded(self, to_other_nodes: bool) -> str | None:
        cuts = self.line.find(*_CUTS)
        return f"`{cuts[0]}` holds it back" if cuts else None

    def unbind(self) -> None:
        if self.why_bound():
            self._set_binding("none")

    def why_bound(self) -> str | None:
        options = self.line.find("bind-to")
        variable = self.variable("HYDRA_BINDING")
        source = f"`{options[0]}`" if options else variable and f"HYDRA_BINDING={variable}"
        return f"{source} sets the binding" if source and "none" not in source else None
