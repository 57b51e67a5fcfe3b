"""Open MPI's mpirun: ORTE up to 4.1, PRRTE from 5.0."""

import os
import re

from mpiwhy.runtimes.launcher import Launcher
from mpiwhy.runtimes.launchline import Grammar, Option

_MCA = ("mca", "gmca", "prtemca", "omca", "pmixmca")
_SWITCHES = """
    allow-run-as-root oversubscribe nooversubscribe use-hwthread-cpus report-bindings display-map
    display-allocation display-devel-map display-topo do-not-launch tag-output timestamp-output
    merge-stderr-to-stdout nolocal bynode byslot bycore pernode bind-to-core bind-to-socket q quiet
    v verbose d debug-daemons enable-recovery continuous get-stack-traces report-state-on-timeout
    leave-session-attached noprefix preload-binary s xml fwd-environment novm set-cwd-to-session-dir
"""
_CPU_LIMITS = ("cpu-set", "cpu-list", "rankfile", "rf", "slot-list")
_OLD_BINDING = ("bind-to-core", "bind-to-socket", "cpus-per-proc", "cpus-per-rank")
_YIELD = "OMPI_MCA_mpi_yield_when_idle"


class OpenMpi(Launcher):
    grammar = Grammar(set(_SWITCHES.split()), pairs=_MCA)
    rank_count_options = ("n", "np", "c")

    @property
    def uses_prrte(self) -> bool:
        release = self.launch.launcher.release if self.launch.launcher else ()
        return release >= (5,) or os.path.basename(self.launch.executable).startswith("prte")

    @property
    def _binding_variable(self) -> str:
        old, new = "OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy"
        return new if self.uses_prrte else old

    @property
    def _mapping_variable(self) -> str:
        old, new = "OMPI_MCA_rmaps_base_mapping_policy", "PRTE_MCA_rmaps_default_mapping_policy"
        return new if self.uses_prrte else old

    def exports(self, name: str) -> list[Option]:
        parameter = name.partition("_MCA_")[2]
        return [o for o in self.line.find("x") if "".join(o.values).startswith(name + "=")] + [
            o for o in self.line.find(*_MCA) if parameter and o.values[:1] == [parameter]
        ]

    def set_variable(self, name: str, value: str | None) -> None:
        super().set_variable(name, value)
        for option in self.line.find(*_MCA):  # these name the parameter without its prefix
            if option.values[:1] == [name]:
                option.set(name.partition("_MCA_")[2], *option.values[1:])

    def forward(self, name: str, value: str) -> None:
        already_passed = any(option.values == [name] for option in self.line.find("x"))
        if name.startswith("OMPI_MCA_") and self.prefers_flags and name not in self.launch.settings:
            self.line.add("--mca", name.removeprefix("OMPI_MCA_"), value)
        elif self.launch.leaves_node and "_MCA_" not in name and not already_passed:
            self._forward_to_other_nodes(name, value)
        else:
            self.variables[name] = value

    def _forward_to_other_nodes(self, name: str, value: str) -> None:
        env_list = "OMPI_MCA_mca_base_env_list"
        self.variables[name] = value
        listed = self.variables.get(env_list) or self._policy("mca_base_env_list", env_list)
        if apps := self.line.find("app"):  # a -x beside it reaches no rank
            self.left_to_user.append(f"add `-x {name}` to each line of {''.join(apps[0].values)}")
        elif listed or not (self.prefers_flags or self.line.find("x", "tune")):  # 4.1 refuses both
            kept = [
                entry for entry in listed.split(";") if entry.partition("=")[0] not in (name, "")
            ]
            self.set_variable(env_list, ";".join([*kept, name]))
        else:
            self.line.add("-x", name, everywhere=True)

    def _policy(self, flag: str, variable: str) -> str:
        options = self.line.find(flag) + self.exports(variable)
        return (
            "".join(options[0].values[-1:]) if options else self.launch.settings.get(variable, "")
        )

    def _set_policy(self, flag: str, variable: str, policy: str) -> None:
        if options := self.line.find(flag):
            for option in options:
                option.set(policy)
        elif self.prefers_flags and not self.setting(variable):
            self.line.add(f"--{flag}", policy)
        else:
            self.set_variable(variable, policy)

    def _mapping(self) -> tuple[str, list[str]]:
        """What the ranks are mapped by, and the qualifiers that do not place them."""
        policy = self._policy("map-by", self._mapping_variable)
        placing = r"(?i)(^|[:,])(pe-list=[\d,-]+|pe=\d+|ordered|hwtcpus|rankfile|file=[^:]*)"
        parts = re.split("[:,]", re.sub(placing, "", policy))
        length = 3 if parts[0].lower() == "ppr" else 1
        return ":".join(parts[:length]) or "slot", [part for part in parts[length:] if part]

    def _set_mapping(self, target: str, qualifiers: list[str]) -> None:
        joined = (":" if self.uses_prrte else ",").join(qualifiers)
        self._set_policy("map-by", self._mapping_variable, f"{target}:{joined}".rstrip(":"))

    def _lift_cpu_limits(self) -> None:
        self.line.remove(lambda option: option.name in _CPU_LIMITS + _OLD_BINDING)
        for name in ("OMPI_MCA_hwloc_base_cpu_set", "OMPI_MCA_hwloc_base_cpu_list"):
            self.set_variable(name, None)

    def _drop_placing_qualifiers(self) -> None:
        if re.search("(?i)pe=|pe-list|rankfile", self._policy("map-by", self._mapping_variable)):
            self._set_mapping(*self._mapping())

    def bind(self, cores: int) -> None:
        self._lift_cpu_limits()
        if self.line.find(*self.rank_count_options):  # otherwise it decides the number of ranks
            self.line.remove(lambda option: option.name == "use-hwthread-cpus")
        if cores == 1 and self._mapping()[0] == "hwthread":
            self._set_mapping("core", self._mapping()[1])
        elif cores == 1:
            self._drop_placing_qualifiers()
        else:
            target, qualifiers = self._mapping()
            per_node = self.line.find("N", "npernode", "pernode")
            if per_node or self.launch.hosts > 1:  # PE changes how many ranks fit on a node
                self.line.remove(lambda option: option in per_node)
                target = f"ppr:{self.launch.ranks_per_host}:node"
            elif re.search("(?i)core|hwthread|cache", target):  # too small to hold several cores
                target = "slot"
            self._set_mapping(target, [*qualifiers, f"PE={cores}"])
        if cores == 1 or self._policy("bind-to", self._binding_variable):
            self._set_policy("bind-to", self._binding_variable, "core")

    def bind_to_numa(self) -> None:
        self._lift_cpu_limits()
        self._set_mapping("numa", self._mapping()[1])
        self._set_policy("bind-to", self._binding_variable, "numa")

    def why_not_forwarded(self, to_other_nodes: bool) -> str | None:
        return "Open MPI passes only its own variables over ssh" if to_other_nodes else None

    def unbind(self) -> None:
        self._lift_cpu_limits()
        self._drop_placing_qualifiers()
        self._set_policy("bind-to", self._binding_variable, "none")

    def why_bound(self) -> str | None:
        binding = self._policy("bind-to", self._binding_variable)
        mapped = [
            o for o in self.line.find("map-by") if re.search("(?i):pe|pe-list|rankfile", str(o))
        ]
        flags = self.line.find(*_CPU_LIMITS, *_OLD_BINDING) + mapped
        if binding.startswith("none") and not flags:
            return None
        if flags := flags + self.line.find("bind-to"):
            return f"`{' '.join(map(str, flags))}` sets the binding"
        if binding:
            return f"{self.setting(self._binding_variable)} sets the binding"
        if self.launch.settings.get("OMPI_MCA_mpi_oversubscribe") == "1":
            return None
        if self.uses_prrte:
            return "Open MPI 5 binds each rank to one core by default"
        size = self.launch.settings.get("OMPI_COMM_WORLD_SIZE")
        if size in ("1", "2"):
            return "Open MPI 4 binds each rank to one core by default when there are at most two"
        return "Open MPI 4 binds each rank to a NUMA node by default when there are more than two"

    def why_spinning(self) -> str:
        if not (self.launch.library and self.launch.library.name == "openmpi"):
            return super().why_spinning()
        if setting := self.setting(_YIELD):
            return f"{setting} decides whether Open MPI yields, and it did not."
        if slots := self.line.find("H", "host", "hostfile", "machinefile"):
            return (
                f"`{slots[0]}` declares enough slots, "
                "so Open MPI does not know that it is oversubscribed."
            )
        return (
            "Open MPI yields only when one launch has more ranks than slots; "
            "it does not see CPU masks or other launches."
        )
