"""The mapper of Open MPI 5. It follows src/mca/rmaps of PRRTE 3.0."""

from collections import Counter
from itertools import cycle, islice

from mpiwhy.cpulist import Cpus
from mpiwhy.errors import Refused, not_modelled
from mpiwhy.launchers.context import objects, union
from mpiwhy.launchers.hosts import Share
from mpiwhy.launchers.openmpi.mapping import WHOLE_NODE
from mpiwhy.launchers.openmpi.policy import Policy, pe_needs, too_few_cpus, too_small
from mpiwhy.topology.machine import Machine

_WIDEST_FIRST = ("node", "slot", "package", "numa", "l3cache", "l2cache", "core", "hwthread")
_FULL = "too few CPUs are left to bind every rank"


def _mapping(policy: Policy, share: Share, counts_ranks_first: bool) -> str:
    if policy.map_by:
        return policy.map_by
    if policy.cpus_per_rank > 1:
        return "slot"
    if policy.bind_to and policy.binding_is_flag:
        return "slot" if policy.bind_to == "none" else policy.bind_to
    # From PRRTE 3.0.3 the default is chosen before the ranks are counted.
    if counts_ranks_first and share.job_ranks > 2:
        return "package"
    return policy.cpu_level


def _binding(policy: Policy, share: Share, mapping: str, cpus: int) -> str:
    cpu = policy.cpu_level
    is_given = policy.bind_to and (policy.binding_is_flag or not policy.may_oversubscribe)
    if policy.pe and is_given and policy.bind_to != cpu:
        if policy.pe > 1 and policy.bind_to not in ("core", "hwthread"):
            raise pe_needs("cores")
        raise not_modelled(f"PE= together with a binding to {policy.bind_to}")
    if policy.cpus_per_rank > 1:
        return cpu
    if is_given and policy.bind_to == "core" and mapping == "hwthread":
        raise not_modelled("a binding to cores of ranks that are mapped by hardware thread")
    if policy.bind_to and is_given:
        return policy.bind_to
    if policy.may_oversubscribe:  # whether or not the node is
        return "none"
    # It falls back to no binding if the ranks that it could place outnumber the CPUs.
    could_place = {"slot": share.slots, "node": len(share.ranks)}.get(mapping, 0)
    if not policy.per_object and could_place > cpus:
        return "none"
    if policy.pe:
        return cpu
    if mapping in WHOLE_NODE:
        return cpu if share.job_ranks <= 2 else "numa"
    return mapping


class _Node:
    """Binding a rank uses up CPUs of its home, however wide its mask."""

    def __init__(self, machine: Machine, policy: Policy, homes: list[Cpus], binding: str) -> None:
        self._each, self._may_overload = policy.cpus_per_rank, policy.may_overload
        self._target = {cpu: each for each in objects(machine, binding) for cpu in each}
        home_of = {cpu: at for at, home in enumerate(homes) for cpu in home}
        self._cpus: list[list[Cpus]] = [[] for _ in homes]
        for cpu in objects(machine, policy.cpu_level):
            if cpu <= homes[home_of[min(cpu)]]:
                self._cpus[home_of[min(cpu)]].append(cpu)
        self._used, self._total = Counter[int](), sum(map(len, self._cpus))
        self._left = self._total

    def has_room(self, home: int) -> bool:
        return self._used[home] + self._each <= len(self._cpus[home])

    def take(self, home: int) -> Cpus:
        taken = self._cpus[home][self._used[home] : self._used[home] + self._each]
        if not taken:
            raise too_few_cpus(_FULL)
        if len(taken) < self._each:
            raise not_modelled("a PE= that asks for more CPUs than are left where a rank goes")
        target = self._target[min(taken[0])]
        if not taken[0] <= target:
            raise Refused(
                "it counts whole cores, and cannot bind a rank to part of one",
                "Add `--use-hwthread-cpus`.",
            )
        self._used[home] += self._each
        self._left -= self._each
        if not self._left and self._may_overload:
            self._used, self._left = Counter(), self._total
        return union(taken) if self._each > 1 else target


def _in_turn(node: _Node, homes: int, ranks: int) -> list[Cpus]:
    masks: list[Cpus] = []
    for home in range(homes):
        while len(masks) < ranks and node.has_room(home):
            masks.append(node.take(home))
    if len(masks) < ranks:
        raise too_few_cpus(_FULL)
    return masks


def _round_robin(node: _Node, homes: list[Cpus], ranks: int) -> list[Cpus]:
    masks: list[list[Cpus]] = [[] for _ in homes]
    turns = cycle(range(len(homes)))
    for _ in range(ranks):
        home = next(filter(node.has_room, islice(turns, len(homes))), None)
        if home is None:
            raise too_few_cpus(_FULL)
        masks[home].append(node.take(home))
    return [mask for own in masks for mask in own]  # ranks are numbered object by object


def bind(
    machine: Machine, policy: Policy, share: Share, counts_ranks_first: bool
) -> list[Cpus] | None:
    """None for unbound ranks."""
    ranks, each = len(share.ranks), policy.cpus_per_rank
    cpus = len(objects(machine, policy.cpu_level))
    mapping = _mapping(policy, share, counts_ranks_first)
    binding = _binding(policy, share, mapping, cpus)
    homes = objects(machine, mapping)
    is_one_cpu = mapping == "hwthread" or (mapping == "core" and not policy.hwthreads)
    if each > 1 and is_one_cpu and not policy.per_object:
        raise too_small(mapping, each)
    if policy.per_object:
        if ranks % policy.per_object and mapping != "node":
            raise not_modelled("`ppr:N` with a number of ranks that N does not divide")
        is_default = not policy.bind_to and each == 1
        if is_default and cpus < policy.per_object * len(homes) <= share.slots:
            return None
    if binding == "none":
        return None
    if _WIDEST_FIRST.index(binding) < _WIDEST_FIRST.index(mapping):
        raise Refused(
            f"it maps by {mapping}, and cannot bind to the larger {binding}",
            f"Add `--map-by {binding}`.",
        )
    if policy.may_overload and (each > 1 or len(set(map(len, homes))) > 1):
        raise not_modelled("overload-allowed with PE=, or on parts of a node that differ in size")
    if policy.map_by == policy.bind_to == "core" and not policy.binding_is_flag:
        raise not_modelled("a mapping by core together with a parameter that binds to cores")
    is_whole = mapping in WHOLE_NODE
    if is_whole and each > 1:  # a rank's CPUs must be in one package
        packages = objects(machine, "package")
        return _in_turn(_Node(machine, policy, packages, binding), len(packages), ranks)
    node = _Node(machine, policy, homes, binding)
    if policy.per_object or is_whole:
        return [node.take(at // (policy.per_object or ranks)) for at in range(ranks)]
    return _round_robin(node, homes, ranks)
