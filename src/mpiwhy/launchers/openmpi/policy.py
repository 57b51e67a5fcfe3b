"""What a line, its variables and the parameter files ask of Open MPI's mapper."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from mpiwhy.cpulist import positive
from mpiwhy.errors import Refused, not_modelled
from mpiwhy.launchers.cmdline import Option
from mpiwhy.launchers.files import sources
from mpiwhy.launchers.openmpi.line import SHORTHANDS, OpenMpiLine
from mpiwhy.launchers.openmpi.mapping import WHOLE_NODE, MapBy
from mpiwhy.launchers.openmpi.parameter_file import as_variable

_MODELLED = """
    n np c N npernode pernode npersocket host hostfile machinefile map-by bind-to oversubscribe
    nooversubscribe use-hwthread-cpus cpu-set cpu-list rankfile mca gmca prtemca omca gomca pmixmca
    x ppr bynode byslot bycore
"""
_WITHOUT_EFFECT = """
    allow-run-as-root report-bindings display display-map display-allocation display-devel-map
    display-topo do-not-launch tag-output timestamp-output merge-stderr-to-stdout quiet verbose
    wdir wd path prefix noprefix timeout output output-filename stdin get-stack-traces xml
    report-state-on-timeout enable-recovery continuous fwd-environment leave-session-attached
    prepend-env append-env
"""
# The parameters that are modelled, by version, and all those that could move a rank.
_NAMES: dict[int, dict[str, tuple[str, ...]]] = {
    4: {
        "mapping": ("rmaps_base_mapping_policy",),
        "binding": ("hwloc_base_binding_policy",),
        "oversubscribe": ("rmaps_base_oversubscribe",),
        "hwthreads": ("hwloc_base_use_hwthreads_as_cpus",),
    },
    5: {
        "mapping": ("mapby", "rmaps_default_mapping_policy"),
        "binding": ("bindto", "hwloc_default_binding_policy"),
    },
}
_PLACING = {
    4: r"(rmaps|hwloc|ras)(_|$)|orte_(set_default_slots|default_(hostfile|dash_host)|rankfile)"
    r"|orte_fork_agent|mca_base_(param_file|envar_file)",
    5: r"(rmaps|hwloc|ras)(_(?!base_)|$)|(map|rank)by|bindto|odls_base_exec_agent"
    r"|prte_(set_default_slots|default_(hostfile|dash))|mca_base_(param_file|envar_file)",
}
_OLDER_MAPPINGS = ("ppr", "bynode", "byslot", "bycore")
_LEVELS = {"socket": "package"} | {
    name: name for name in ("package", "numa", "l3cache", "l2cache", "core", "hwthread")
}


class Parameter(NamedTuple):
    value: str
    source: str  # worded for a sentence
    in_file: bool = False
    is_for_prrte: bool = True  # PRRTE is sure to get it

    @property
    def is_on(self) -> bool:
        return self.value.lower() not in ("", "0", "f", "false", "n", "no", "disabled")


class Policy(Struct):
    map_by: str | None = None  # a level of the machine, "slot" or "node"
    per_object: int | None = None  # ppr
    pe: int | None = None  # the CPUs for each rank, if PE= gives them
    bind_to: str | None = None  # a level, or "none"
    binding_is_flag: bool = False
    may_overload: bool = False
    may_oversubscribe: bool = False
    hwthreads: bool = False
    cpu_list: str | None = None  # logical numbers
    rankfile: str | None = None
    yields: bool | None = None
    why_bound: str | None = None  # only where a file decides

    @property
    def cpu_level(self) -> str:
        """What the mapper counts as one CPU."""
        return "hwthread" if self.hwthreads else "core"

    @property
    def cpus_per_rank(self) -> int:
        return self.pe or 1


def too_few_cpus(cause: str) -> Refused:
    return Refused(cause, "Ask for fewer ranks or CPUs, or add `--bind-to none`.")


def too_small(level: str, cpus: int) -> Refused:
    mend = "Give `--map-by` a larger part of the node."
    return Refused(f"a {level} has fewer than {cpus} CPUs", mend)


def pe_needs(binding: str) -> Refused:
    cause = f"PE=, the CPUs for each rank, needs ranks that are bound to {binding}"
    return Refused(cause, "Leave `--bind-to` out.")


def _parameters(launcher: OpenMpiLine, texts: Mapping[str, str]) -> dict[str, Parameter]:
    """`texts`: the parameter files, strongest first."""
    prefixes = ("OMPI_MCA_", "PRTE_MCA_") if launcher.uses_prrte else ("OMPI_MCA_",)

    def prefix_of(option: Option) -> str:
        return prefixes[-1] if launcher.reads_itself(option) else "OMPI_MCA_"

    entries = [
        (as_variable(name, key), Parameter(value, f"{key} in {name} (line {line})", in_file=True))
        for name, text in reversed(list(texts.items()))
        for line, key, value in sources.parameters(text)
    ]
    variables = sorted(launcher.launch.caller_settings.items())
    flags = [
        (prefix_of(option) + option.values[0], Parameter(option.values[-1], f"`{option}`"))
        for option in launcher.line.find("mca", "gmca", "prtemca", "omca", "gomca")
        if option.values
    ]
    overrides = [entry for entry in entries if "params-override.conf" in entry[1].source]
    weakest_first = [
        *entries,
        *((name, Parameter(value, f"{name}={value}")) for name, value in variables),
        *flags,
        *overrides,
    ]
    return {
        name.partition("_MCA_")[2]: each._replace(is_for_prrte=name.startswith("PRTE_"))
        for name, each in weakest_first
        if name.startswith(prefixes)
    }


def _read_mapping(policy: Policy, mapping: Parameter, version: int) -> None:
    parsed = MapBy.parse(mapping.value)
    if version == 5 and parsed.rankfile and not parsed.target and len(parsed.qualifiers) == 2:
        policy.rankfile = parsed.rankfile
        return
    target = parsed.target.lower()
    if parsed.per_object is not None:
        policy.per_object = positive(str(parsed.per_object), mapping.source)
    elif target == "ppr" and len(parsed.qualifiers) > 1:
        positive(parsed.qualifiers[0], mapping.source)
    is_known = target in (*_LEVELS, *WHOLE_NODE) or mapping.value[:1] in ":,"
    if not is_known or (version == 5 and "," in mapping.value):  # only ORTE splits at commas
        raise not_modelled(mapping.source)
    policy.map_by = _LEVELS.get(target, target) or None
    for qualifier in map(str.lower, parsed.qualifiers):
        if qualifier.startswith("pe="):
            policy.pe = positive(qualifier[3:], mapping.source)
        elif qualifier in ("oversubscribe", "nooversubscribe"):
            policy.may_oversubscribe = qualifier == "oversubscribe"
        else:
            raise not_modelled(mapping.source)


def _read_binding(policy: Policy, binding: Parameter) -> None:
    target, *qualifiers = re.split("[:,]", binding.value.lower())
    if target not in (*_LEVELS, "none") or set(qualifiers) - {"overload-allowed"}:
        raise not_modelled(binding.source)
    policy.bind_to, policy.may_overload = _LEVELS.get(target, target), bool(qualifiers)


def read_policy(launcher: OpenMpiLine, texts: Mapping[str, str]) -> Policy:
    line, version = launcher.line, 5 if launcher.uses_prrte else 4
    line.require_known((_MODELLED + _WITHOUT_EFFECT).split())
    glued = [option for option in line.options if option.is_glued]
    if glued and version == 4:
        raise Refused(f"it takes no `=` in `{glued[0]}`", "Write a space in its place.")
    parameters, names = _parameters(launcher, texts), _NAMES[version]
    for name, parameter in parameters.items():
        is_modelled = any(name in each for each in names.values()) or name.endswith("_verbose")
        # PRRTE's source copies its parameters from Open MPI's, but 5.0.11 does not heed them.
        is_modelled &= version == 4 or parameter.is_for_prrte
        # Nor does it take these words in a parameter as it does in a flag.
        is_modelled &= version == 4 or not re.search("(?i)socket|ppr", parameter.value)
        # On the line, version 4's names reach PRRTE too, which may know some of them.
        pattern = _PLACING[4] + "|" + _PLACING[5] if parameter.source[0] == "`" else None
        if re.match(pattern or _PLACING[version], name) and not is_modelled:
            raise not_modelled(parameter.source)

    def given(purpose: str, *flags: str) -> Parameter | None:
        options = line.find(*flags)
        if len(options) > 1 or (options and options[0] not in line.contexts[0].options):
            raise not_modelled(f"a second `{options[-1].words[0]}`")
        if options:
            return Parameter(options[0].value or "1", f"`{options[0]}`")
        return next((parameters[n] for n in names.get(purpose, ()) if n in parameters), None)

    policy = Policy(binding_is_flag=bool(line.find("bind-to")))
    if older := given("", *_OLDER_MAPPINGS):
        if other := given("mapping", "map-by"):
            raise not_modelled(f"{older.source} together with {other.source}")
        pattern = SHORTHANDS[line.find(*_OLDER_MAPPINGS)[0].name]
        older = older._replace(value=pattern.format(older.value))
    if mapping := older or given("mapping", "map-by"):
        _read_mapping(policy, mapping, version)
    if binding := given("binding", "bind-to"):
        _read_binding(policy, binding)
    for option in line.find("N", "npernode", "pernode", "npersocket"):
        if mapping or policy.per_object:
            raise not_modelled(f"`{option}` together with another mapping")
        policy.map_by = "package" if option.name == "npersocket" else "node"
        policy.per_object = 1 if option.name == "pernode" else line.last_count(option.name)
    if surplus := given("oversubscribe", "oversubscribe"):
        if version == 5 and mapping and not line.find("map-by", *_OLDER_MAPPINGS):
            raise not_modelled(f"`--oversubscribe` together with {mapping.source}")
        policy.may_oversubscribe |= surplus.is_on
        policy.may_overload |= surplus.is_on and version == 4 and not policy.binding_is_flag
    if hwthreads := given("hwthreads", "use-hwthread-cpus"):
        policy.hwthreads |= hwthreads.is_on
    if cpus := given("", "cpu-set") or given("", "cpu-list"):
        if mapping or binding or policy.per_object or policy.hwthreads:
            raise not_modelled(f"{cpus.source} together with a mapping or a binding")
        policy.cpu_list = cpus.value
    if rankfile := given("", "rankfile"):
        policy.rankfile = rankfile.value
    if yielding := parameters.get("mpi_yield_when_idle"):
        policy.yields = yielding.is_on
    if (decisive := binding or mapping) and decisive.in_file:
        policy.why_bound = f"{decisive.source} sets the binding"
    return policy
