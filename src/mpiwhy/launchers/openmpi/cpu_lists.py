"""Open MPI's bindings to CPUs that the user lists: rankfiles, `--cpu-set` and `pe-list`."""

import re
from collections import Counter

from mpiwhy.cpulist import Cpus, parse_cpus
from mpiwhy.errors import Refused, Unpredictable, not_modelled
from mpiwhy.launchers import hosts
from mpiwhy.launchers.context import LaunchContext, objects, union
from mpiwhy.launchers.openmpi.line import OpenMpiLine
from mpiwhy.launchers.openmpi.policy import Policy, pe_needs
from mpiwhy.topology.machine import Machine

_RANKFILE_LINE = re.compile(r"rank\s+(\d+)\s*=\s*(\S+)\s+slots?\s*=\s*(?:(\d+):)?([\d,-]+|\*)")


def _picked(units: list[Cpus], numbers: str, source: str) -> list[Cpus]:
    chosen = [number for entry in numbers.split(",") for number in sorted(parse_cpus(entry))]
    if not chosen or max(chosen) >= len(units):
        raise Unpredictable(f"{source} names a core that does not exist; there are {len(units)}")
    return [units[number] for number in chosen]


def _entries(launcher: OpenMpiLine, node: LaunchContext, name: str) -> dict[int, re.Match[str]]:
    if name not in node.files:
        raise ValueError(f"the rankfile {name} is missing or larger than 1 MiB")
    entries = {}
    for line in filter(None, map(str.strip, node.files[name].splitlines())):
        entry = _RANKFILE_LINE.fullmatch(line)
        # Behind a package, version 4 heeds only the first of a list.
        if not entry or (entry[3] and "," in entry[4] and not launcher.uses_prrte):
            raise not_modelled(f"`{line[:60]}` in {name}")
        entries[int(entry[1])] = entry
    ranks = launcher.line.rank_count(launcher.rank_count_options) or len(entries)
    if not entries or ranks > len(entries) or not entries.keys() >= set(range(ranks)):
        raise Unpredictable(f"{name} does not place every rank", "Give each rank a line.")
    return {rank: entries[rank] for rank in range(ranks)}


def _cores_of(entry: re.Match[str], machine: Machine, name: str) -> Cpus:
    packages = objects(machine, "package")
    within = _picked(packages, entry[3], name)[0] if entry[3] else machine.allowed
    cores = [core for core in machine.usable_cores if core <= within]
    return union(cores if entry[4] == "*" else _picked(cores, entry[4], name))


def from_rankfile(
    launcher: OpenMpiLine, node: LaunchContext, policy: Policy, slots: Counter[str]
) -> tuple[hosts.Share, list[Cpus]]:
    name = policy.rankfile or ""
    entries = _entries(launcher, node, name)
    if policy.hwthreads or policy.bind_to not in (None, "core") or policy.map_by:
        raise not_modelled("a rankfile together with other ways to place ranks")
    known = dict.fromkeys(hosts.THIS_ONE, node.host)
    known |= {f"+n{at}": host for at, host in enumerate(slots)}
    places = [known.get(entry[2], entry[2]) for entry in entries.values()]
    counts = Counter(places)
    has_hosts = slots.keys() != {node.host}
    room = slots if has_hosts else Counter({**counts, **slots})
    if not counts <= room or any(place.startswith("+") for place in counts):
        raise not_modelled(f"hosts or slots in {name} that the launch does not have")
    share = hosts.deal([(place, 1) for place in places], len(places), room)
    masks = [_cores_of(entries[rank], node.machine, name) for rank in share.ranks]
    if launcher.uses_prrte and sum(map(len, masks)) > len(union(masks)):
        raise not_modelled(f"ranks that share cores in {name}")
    return share, masks


def from_list(launcher: OpenMpiLine, machine: Machine, policy: Policy, ranks: int) -> list[Cpus]:
    units = _picked(objects(machine, policy.cpu_level), policy.cpu_list or "", "the list of CPUs")
    mask = union(units)
    if not launcher.uses_prrte:
        if not policy.is_ordered:
            return [mask] * ranks
        if ranks > len(units):
            raise not_modelled("an ordered list that has fewer CPUs than there are ranks")
        return [frozenset({cpu}) for cpu in sorted(mask)[:ranks]]
    is_plain = policy.binding_is_flag and not policy.may_oversubscribe
    if is_plain and policy.bind_to not in ("core", "hwthread"):
        raise pe_needs("cores")
    if (
        policy.may_oversubscribe
        or policy.may_overload
        or policy.bind_to not in (None, policy.cpu_level)
    ):
        raise not_modelled("a list of CPUs that may be overloaded, or is bound by other units")
    if ranks > len(entries := (policy.cpu_list or "").split(",")):
        raise Refused(
            f"it starts one rank for each entry of its list, which has {len(entries)} for {ranks}",
            "List a CPU for each rank, with commas and no ranges.",
        )
    if policy.is_ordered:
        if len(units) > len(entries):
            raise not_modelled("a range in an ordered list of CPUs")
        return units[:ranks]
    if not any(mask <= package for package in machine.packages):
        mend = "List the CPUs of one package, or write `--map-by pe-list=LIST:ordered`."
        raise Refused("its list would bind a rank to CPUs of several packages", mend)
    return [mask] * ranks
