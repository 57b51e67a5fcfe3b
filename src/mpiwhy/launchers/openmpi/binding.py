"""Open MPI's mpirun: what its two mappers have in common."""

import re
from collections import Counter

from mpiwhy.cpulist import Cpus, parse_cpus
from mpiwhy.errors import Refused, Unpredictable, not_modelled
from mpiwhy.launchers import hosts
from mpiwhy.launchers.context import Binding, LaunchContext, objects, union
from mpiwhy.launchers.openmpi import orte, prrte
from mpiwhy.launchers.openmpi.line import OpenMpiLine
from mpiwhy.launchers.openmpi.policy import Policy, read_policy

_RANKFILE_LINE = re.compile(r"rank\s+(\d+)\s*=\s*(\S+)\s+slots?\s*=\s*(?:(\d+):)?([\d,-]+)")


def _slots(launcher: OpenMpiLine, node: LaunchContext, cpus: int) -> Counter[str]:
    lists, named = launcher.line.find("host"), launcher.line.find("hostfile", "machinefile")
    allocated = hosts.in_allocation(node.env)
    if len(lists) + len(named) + bool(allocated) > 1:
        raise not_modelled(
            "hosts that are named more than once, by options, files or an allocation"
        )
    for name, text in node.defaults.items():
        if name.endswith("default-hostfile") and text and not named:
            raise not_modelled(name)
    listed = hosts.in_list(lists[0]) if lists else allocated
    filed = hosts.in_file(named[0].value, node.files) if named else []
    repeats = Counter(host.name for host in filed)
    slots: Counter[str] = Counter()
    for name, count in listed + filed:
        if count and repeats[name] > 1:
            raise not_modelled(f"a slot count for {name}, which the host file names twice")
        default = cpus if repeats[name] == 1 else 1
        slots[node.host if name == "localhost" else name] += count or default
    return slots or Counter({node.host: cpus})


def _share(launcher: OpenMpiLine, node: LaunchContext, policy: Policy) -> hosts.Share:
    cpus = len(objects(node.machine, policy.cpu_level))
    slots = _slots(launcher, node, cpus)
    ranks = launcher.line.rank_count(launcher.rank_count_options)
    turns, total = list(slots.items()), slots.total()
    if policy.per_object:
        each = policy.per_object * len(objects(node.machine, policy.map_by or "node"))
        turns, total = [(name, each) for name in slots], each * len(slots)
        if ranks and ranks > total:
            raise Refused(
                f"its mapping has room for only {total} of {ranks} ranks", "Ask for fewer ranks."
            )
    elif not ranks and (policy.pe or policy.cpu_list or policy.rankfile):
        raise Unpredictable("the line gives no number of ranks", "Add `-n` to it.")
    elif len(slots) > 1:
        is_uneven = policy.map_by == "node" and len(set(slots.values())) > 1
        if is_uneven or policy.pe or ((ranks or 0) > total and policy.may_oversubscribe):
            raise Unpredictable(
                "mpiwhy cannot predict how these ranks are shared among the hosts",
                "Say how many each gets, with `--map-by ppr:N:node`.",
            )
        turns = [(name, 1) for name in slots] if policy.map_by == "node" else turns
    share = hosts.deal(turns, ranks or total, slots)
    if len(share.ranks) > share.slots and not policy.may_oversubscribe:
        raise Refused(
            f"it asks for {share.job_ranks} ranks, and there are only {slots.total()} slots "
            "(places for a rank; by default one for each core)",
            "Ask for fewer ranks, or add `--oversubscribe`.",
        )
    return share


def _pick(cores: list[Cpus], numbers: str, source: str) -> Cpus:
    chosen = parse_cpus(numbers)
    if not chosen or max(chosen) >= len(cores):
        raise Unpredictable(f"{source} names a core that does not exist; there are {len(cores)}")
    return union([cores[number] for number in chosen])


def _from_rankfile(node: LaunchContext, policy: Policy, share: hosts.Share) -> list[Cpus]:
    name, machine = policy.rankfile or "", node.machine
    if name not in node.files:
        raise ValueError(f"the rankfile {name} is missing or larger than 1 MiB")
    if policy.hwthreads or policy.bind_to or policy.map_by or share.job_hosts > 1:
        raise not_modelled("a rankfile together with other ways to place ranks")
    masks = {}
    for line in filter(None, map(str.strip, node.files[name].splitlines())):
        entry = _RANKFILE_LINE.fullmatch(line)
        if not entry or entry[2] not in ("localhost", node.host):
            raise not_modelled(f"`{line[:60]}` in {name}")
        within = _pick(objects(machine, "package"), entry[3], name) if entry[3] else machine.allowed
        cores = [core for core in machine.usable_cores if core <= within]
        masks[int(entry[1])] = _pick(cores, entry[4], name)
    if not masks.keys() >= set(share.ranks):
        raise Unpredictable(f"{name} does not place every rank", "Give each rank a line.")
    chosen = [masks[rank] for rank in share.ranks]
    if sum(map(len, chosen)) > len(union(chosen)):
        raise not_modelled(f"ranks that share cores in {name}")
    return chosen


def _from_cpu_list(
    launcher: OpenMpiLine, node: LaunchContext, policy: Policy, ranks: int
) -> list[Cpus]:
    mask = _pick(node.machine.usable_cores, policy.cpu_list or "", "`--cpu-set`")
    if ranks > node.machine.count_cores(mask) or policy.may_oversubscribe:
        raise not_modelled("a `--cpu-set` that is or may be oversubscribed")
    if launcher.uses_prrte and not any(mask <= package for package in node.machine.packages):
        raise not_modelled("a `--cpu-set` that spans packages")
    return [mask] * ranks


def predict(launcher: OpenMpiLine, node: LaunchContext) -> Binding:
    software = launcher.launch.launcher
    if not software or software.release[:1] not in ((4,), (5,)):
        raise Unpredictable(f"mpiwhy knows the defaults of Open MPI 4 and 5, not of {software}")
    parameters = {name: text for name, text in node.defaults.items() if name.endswith(".conf")}
    policy = read_policy(launcher, parameters)
    if not launcher.uses_prrte:
        policy.hwthreads |= "hwthread" in (policy.map_by, policy.bind_to)
    share = _share(launcher, node, policy)
    policy.hwthreads |= policy.map_by == "hwthread"  # in version 5, too late to add slots
    is_over = len(share.ranks) > share.slots
    masks: list[Cpus] | None
    if policy.rankfile:
        masks = _from_rankfile(node, policy, share)
    elif policy.cpu_list:
        masks = _from_cpu_list(launcher, node, policy, len(share.ranks))
    elif launcher.uses_prrte:
        masks = prrte.bind(node.machine, policy, share, software.version == "5.0.0")
    else:
        masks = orte.bind(node.machine, policy, share)
    # Version 5 yields on an oversubscribed node even if it is told not to.
    must_yield = is_over and (policy.yields is None or launcher.uses_prrte)
    yields = must_yield or bool(policy.yields)
    return Binding(share, masks or [node.inherited] * len(share.ranks), yields, policy.why_bound)
