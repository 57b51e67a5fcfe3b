"""The binding of PALS, as far as Argonne's guides to Polaris and Aurora show it."""

import re

from mpiwhy.cpulist import Cpus, parse_cpus
from mpiwhy.errors import Unpredictable, not_modelled
from mpiwhy.launchers import hosts
from mpiwhy.launchers.base import Launcher
from mpiwhy.launchers.context import OTHER_CPUS, Binding, LaunchContext, blocks, union


def _share(launcher: Launcher, node: LaunchContext) -> hosts.Share:
    line = launcher.line
    if not (ranks := line.rank_count(launcher.rank_count_options)):
        raise Unpredictable("the line gives no number of ranks", "Add `-n` to it.")
    lists = line.find("hosts")
    entries = hosts.in_list(lists[-1]) if lists else hosts.in_allocation(node.env)
    names, each = list(dict.fromkeys(host.name for host in entries)), line.last_count("ppn")
    if not each and (len(names) > 1 or line.find("hostfile")):
        raise Unpredictable("the line gives no number of ranks for each node", "Add `--ppn` to it.")
    return hosts.fill(names, node.host, ranks, each or ranks)


def _listed(node: LaunchContext, entries: str, ranks: int) -> list[Cpus]:
    if not re.fullmatch(r"\d+([-,:]\d+)*", entries) or entries.count(":") + 1 < ranks:
        raise not_modelled("a `--cpu-bind list` that does not name CPUs for every rank of a node")
    masks = [parse_cpus(entry) for entry in entries.split(":")[:ranks]]
    if not union(masks) <= node.machine.allowed:
        raise Unpredictable("`--cpu-bind list` names CPUs that the job may not use", OTHER_CPUS)
    return masks


def predict(launcher: Launcher, node: LaunchContext) -> Binding:
    line = launcher.line
    line.require_known(launcher.grammar.counts)
    share, options = _share(launcher, node), line.find("cpu-bind")
    if not options or len(line.contexts) > 1:
        raise Unpredictable(
            "mpiwhy knows how PALS binds only for one program, and only with `--cpu-bind`",
            "Add `--cpu-bind depth` and `--depth`, or measure the masks with `mpiwhy run`.",
        )
    policy, ranks = options[-1].value.removeprefix("verbose,"), len(share.ranks)
    if policy == "none":
        return Binding(share, [node.inherited] * ranks)
    if policy.startswith("list:"):
        return Binding(share, _listed(node, policy.removeprefix("list:"), ranks))
    if policy not in ("core", "depth"):
        raise not_modelled(f"`{options[-1]}`")
    by_number = [frozenset({cpu}) for cpu in sorted(node.machine.allowed)]
    units = node.machine.usable_cores if policy == "core" else by_number
    return Binding(share, blocks(units, ranks, line.last_count("depth") or 1))
