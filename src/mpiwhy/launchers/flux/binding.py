"""The masks that flux-shell gives. This follows shell/affinity.c of flux-core 0.88."""

import re
from collections.abc import Sequence
from itertools import cycle, islice
from math import ceil

from mpiwhy.cpulist import Cpus, parse_cpus
from mpiwhy.errors import Refused, Unpredictable, not_modelled
from mpiwhy.launchers import hosts
from mpiwhy.launchers.cmdline import LaunchLine
from mpiwhy.launchers.context import Binding, LaunchContext, masks_in_hex, union
from mpiwhy.topology.machine import Machine


def _distributed(cores: Sequence[Cpus], ranks: int) -> list[Cpus]:
    """As hwloc_distrib shares them out, by their counts of CPUs."""
    masks: list[Cpus] = []
    total, given = sum(map(len, cores)), 0
    for core in cores:
        given += len(core)
        if takers := ceil(given * ranks / total) - len(masks):
            masks += [core] * takers
        else:
            masks[-1] |= core
    return masks


def _mapped(text: str, machine: Machine) -> list[Cpus]:
    """`0-1;0xc`."""
    if not re.fullmatch(r"((0x[0-9a-fA-F]+|[0-9][0-9,-]*)(;|$))+", text):
        raise not_modelled(f"the list of CPUs {text[:60]}")
    masks = [
        masks_in_hex(entry, machine.allowed)[0] if entry.startswith("0x") else parse_cpus(entry)
        for entry in text.rstrip(";").split(";")
    ]
    if not all(mask <= machine.allowed for mask in masks):
        raise Unpredictable("the list names CPUs that the job may not use", "Name others.")
    return masks


def _share(line: LaunchLine, node: LaunchContext) -> hosts.Share:
    nodes, each = line.last_count("nodes"), line.last_count("tasks-per-node")
    if each and line.find("ntasks", "cores-per-task", "gpus-per-task"):
        raise Refused("--tasks-per-node does not go with -n, -c or -g", "Leave one out.")
    if not nodes and line.find("tasks-per-node", "exclusive"):
        raise Refused("--tasks-per-node and --exclusive need a count of nodes", "Add `-N`.")
    ranks = line.last_count("ntasks") or (nodes or 1) * (each or 1)
    if not nodes and ranks > 1:
        cause = "Flux's scheduler chooses how many nodes the ranks are spread over"
        raise Unpredictable(cause, "Say how many with `-N`.")
    if (nodes := nodes or 1) > ranks:
        raise Refused("the line asks for more nodes than ranks", "Ask for fewer nodes.")
    most = ceil(ranks / nodes)
    first = hosts.deal([(node.host, most)], most, {node.host: most})
    return first._replace(job_ranks=ranks, job_hosts=nodes)


def predict(line: LaunchLine, node: LaunchContext, affinity: str, has_whole_nodes: bool) -> Binding:
    # An instance has the cores to which its broker is bound, and its commands inherit these.
    share, machine = _share(line, node), node.as_inherited
    ranks, cores = len(share.ranks), machine.usable_cores
    slots = 1 if line.find("tasks-per-node") else ranks
    asked = slots * (line.last_count("cores-per-task") or 1)
    if asked > len(cores):
        cause = f"the job asks for {asked:,} cores on a node that has {len(cores):,}"
        raise Refused(cause, "Ask for fewer, or use --tasks-per-node to share cores.")
    if affinity == "off":
        return Binding(share, [node.inherited] * ranks)
    if affinity.startswith("map:"):
        listed = _mapped(affinity.removeprefix("map:"), node.machine)
        return Binding(share, list(islice(cycle(listed), ranks)))
    if affinity not in ("on", "per-task"):
        raise not_modelled(f"`-o cpu-affinity={affinity}`")
    own = cores if has_whole_nodes else cores[:asked]
    masks = [union(own)] * ranks if affinity == "on" else _distributed(own, ranks)
    unsure = Unpredictable("Flux's scheduler chooses which of the free cores the job gets")
    return Binding(share, masks, only_sizes=unsure if len(own) < len(cores) else None)
