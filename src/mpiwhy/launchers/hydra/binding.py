"""Hydra's binding. It follows topo_hwloc.c, which is the same from MPICH 4.0 to 5.0."""

import re

from mpiwhy.cpulist import Cpus, parse_cpus, positive
from mpiwhy.errors import Refused, Unpredictable, not_modelled
from mpiwhy.launchers import hosts
from mpiwhy.launchers.base import Launcher
from mpiwhy.launchers.context import OTHER_CPUS, Binding, LaunchContext, objects, union
from mpiwhy.topology.machine import Machine

OPTIONS = """
    n np ppn hostfile machinefile hosts genv env genvall envall wdir prepend-rank
    prepend-pattern outfile-pattern errfile-pattern verbose print-all-exitcodes
    iface launcher launcher-exec disable-auto-cleanup pmi-port enable-x disable-x
"""
_LEVELS = {"socket": "package", "numanode": "numa"} | {
    name: name for name in ("machine", "package", "numa", "l3cache", "l2cache", "core", "hwthread")
}


def hosts_of(launcher: Launcher, node: LaunchContext) -> list[hosts.Host]:
    line = launcher.line
    lists, named = line.find("hosts"), line.find("hostfile", "machinefile")
    for name, text in node.defaults.items():
        if text:
            raise not_modelled(name)
    if len(lists) + len(named) > 1:
        raise not_modelled(
            "hosts that are named more than once, by options, files or an allocation"
        )
    if named and named[0].value:
        entries = hosts.in_file(named[0].value, node.files)
    else:
        entries = hosts.in_list(lists[0]) if lists else hosts.in_allocation(node.env)
    return entries or [hosts.Host(node.host, None)]


def share_of(
    launcher: Launcher, entries: list[hosts.Host], per_host: int | None, default_slots: int
) -> hosts.Share:
    turns = [(host.name, per_host or host.slots or default_slots) for host in entries]
    ranks = launcher.line.rank_count(launcher.rank_count_options)
    return hosts.deal(turns, ranks or sum(count for _, count in turns), dict(turns))


def _level(machine: Machine, policy: str) -> tuple[list[Cpus], int]:
    name, _, count = policy.partition(":")
    if name not in _LEVELS:
        raise not_modelled(f"the policy `{policy}`")
    found = objects(machine, _LEVELS[name])
    has_bare_memory = any(cpus.isdisjoint(machine.allowed) for cpus in machine.numa_nodes.values())
    if len(set(map(len, found))) > 1 or (_LEVELS[name] == "numa" and has_bare_memory):
        raise not_modelled(f"`{policy}` on a node where one {name} has more CPUs than another")
    return found, positive(count, f"`{policy}`") if count else 1


def _by_level(machine: Machine, binding: str, mapping: str, ranks: int) -> list[Cpus]:
    targets, width = _level(machine, binding)
    homes, stride = _level(machine, mapping)
    if stride > len(homes):
        raise Refused(f"`{mapping}` asks for more than the node has", "Lower that count.")
    mask_size, home_size = width * len(targets[0]), stride * len(homes[0])
    is_inside = mask_size < home_size
    if is_inside and (stride > 1 or home_size % mask_size):
        raise not_modelled(f"`-bind-to {binding}` inside `-map-by {mapping}`")
    masks = []
    for rank in range(ranks):
        start = rank * stride % len(homes) * len(homes[0])
        start += rank // len(homes) * mask_size % home_size if is_inside else 0
        first = start // len(targets[0])
        masks.append(union([targets[(first + n) % len(targets)] for n in range(width)]))
    return masks


def _by_user(node: LaunchContext, entries: str, ranks: int) -> list[Cpus]:
    """Ranks beyond the list stay unbound."""
    if not re.fullmatch(r"\d+([-+,]\d+)*", entries):
        raise not_modelled(f"`user:{entries}`")
    masks = [parse_cpus(entry.replace("+", ",")) for entry in entries.split(",")][:ranks]
    if not union(masks) <= node.machine.allowed:
        raise Unpredictable("`-bind-to user:` names CPUs that the job may not use", OTHER_CPUS)
    return masks + [node.inherited] * (ranks - len(masks))


def predict(launcher: Launcher, node: LaunchContext) -> Binding:
    line = launcher.line
    line.require_known([*OPTIONS.split(), "bind-to", "map-by", "report-bindings"])
    if "HYDRA_HOST_FILE" in node.env:
        raise not_modelled("HYDRA_HOST_FILE")
    share = share_of(launcher, hosts_of(launcher, node), line.last_count("ppn"), 1)

    def policy(variable: str, flag: str) -> str:
        options = line.find(flag)
        if len(options) > 1:
            raise not_modelled(f"a second `{options[1].words[0]}`")
        return options[0].value if options else node.env.get(variable, "")

    binding, mapping = policy("HYDRA_BINDING", "bind-to"), policy("HYDRA_MAPPING", "map-by")
    ranks = len(share.ranks)
    if binding in ("", "none"):
        return Binding(share, [node.inherited] * ranks)
    if binding.startswith("user:"):
        return Binding(share, _by_user(node, binding.removeprefix("user:"), ranks))
    return Binding(share, _by_level(node.machine, binding, mapping or binding, ranks))
