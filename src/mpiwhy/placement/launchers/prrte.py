"""The mapper of Open MPI 5. It follows src/mca/rmaps of PRRTE 3.0."""

from itertools import cycle

from mpiwhy.placement.launchers.site import objects, union
from mpiwhy.placement.machine import Cpus, Machine
from mpiwhy.runtimes.hosts import Share
from mpiwhy.runtimes.openmpi_policy import Policy
from mpiwhy.runtimes.unpredictable import Refused, not_modelled

_WIDEST_FIRST = ("node", "slot", "package", "numa", "l3cache", "l2cache", "core", "hwthread")


def _full() -> Refused:
    return Refused(
        "too few CPUs are left to bind every rank",
        "Ask for fewer ranks or CPUs, or add `--bind-to none`.",
    )


def _mapping(policy: Policy, share: Share, counts_ranks_first: bool) -> str:
    if policy.map_by:
        return policy.map_by
    if (policy.cpus_each or 1) > 1:
        return "slot"
    if policy.bind_to and policy.binding_is_flag:
        return "slot" if policy.bind_to == "none" else policy.bind_to
    # From PRRTE 3.0.3 the default is chosen before the ranks are counted.
    if counts_ranks_first and share.job_ranks > 2:
        return "package"
    return "hwthread" if policy.hwthreads else "core"


def _binding(policy: Policy, share: Share, mapping: str, cpus: int) -> str:
    cpu = "hwthread" if policy.hwthreads else "core"
    is_given = policy.bind_to and (policy.binding_is_flag or not policy.may_oversubscribe)
    if policy.cpus_each and is_given and policy.bind_to != cpu:
        if policy.cpus_each > 1 and policy.bind_to not in ("core", "hwthread"):
            raise Refused("PE needs ranks that are bound to cores", "Leave `--bind-to` out.")
        raise not_modelled(f"PE with a binding to {policy.bind_to}")
    if (policy.cpus_each or 1) > 1:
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
    if policy.cpus_each:
        return cpu
    if mapping in ("slot", "node"):
        return cpu if share.job_ranks <= 2 else "numa"
    return mapping


class _Node:
    """Binding a rank uses up CPUs, however wide its mask."""

    def __init__(self, machine: Machine, policy: Policy, binding: str) -> None:
        self._machine, self._policy = machine, policy
        self._cpus = objects(machine, "hwthread" if policy.hwthreads else "core")
        self._free = list(self._cpus)
        self._target = {cpu: each for each in objects(machine, binding) for cpu in each}

    def free_in(self, home: Cpus) -> list[Cpus]:
        return [cpu for cpu in self._free if cpu <= home]

    def take(self, home: Cpus, within_a_package: bool) -> Cpus:
        each = self._policy.cpus_each or 1
        homes = objects(self._machine, "package") if within_a_package and each > 1 else [home]
        taken = next((free[:each] for free in map(self.free_in, homes) if len(free) >= each), None)
        if not taken:
            if each > 1 and not within_a_package and self.free_in(home):
                raise not_modelled("a PE that the CPUs left in an object do not cover")
            raise _full()
        target = self._target[min(taken[0])]
        if not taken[0] <= target:
            raise Refused("it counts cores, and cannot bind to less", "Add `--use-hwthread-cpus`.")
        self._free = [cpu for cpu in self._free if cpu not in taken]
        if not self._free and self._policy.may_overload and each == 1:
            self._free = list(self._cpus)
        return union(taken) if each > 1 else target


def _round_robin(node: _Node, homes: list[Cpus], ranks: int, each: int) -> list[Cpus]:
    masks: list[list[Cpus]] = [[] for _ in homes]
    placed = passed_over = 0
    for at in cycle(range(len(homes))):
        if placed == ranks:
            break
        if len(node.free_in(homes[at])) >= each:
            masks[at].append(node.take(homes[at], False))
            placed, passed_over = placed + 1, 0
        elif (passed_over := passed_over + 1) > len(homes):
            raise _full()
    return [mask for own in masks for mask in own]  # ranks are numbered object by object


def bind(
    machine: Machine, policy: Policy, share: Share, counts_ranks_first: bool
) -> list[Cpus] | None:
    """None for unbound ranks."""
    ranks, each = len(share.ranks), policy.cpus_each or 1
    cpus = len(objects(machine, "hwthread" if policy.hwthreads else "core"))
    mapping = _mapping(policy, share, counts_ranks_first)
    binding = _binding(policy, share, mapping, cpus)
    homes = objects(machine, mapping)
    is_one_cpu = mapping == "hwthread" or (mapping == "core" and not policy.hwthreads)
    if each > 1 and is_one_cpu and not policy.per_object:
        raise Refused(f"a {mapping} has fewer than {each} CPUs", "Map by a larger object.")
    if policy.per_object:
        if ranks % policy.per_object and mapping != "node":
            raise not_modelled("a ppr pattern that the rank count does not fill")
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
    if policy.may_overload and each > 1:
        raise not_modelled("PE with overload-allowed")
    node, is_whole = _Node(machine, policy, binding), mapping in ("slot", "node")
    if policy.per_object or is_whole:
        return [
            node.take(homes[at // (policy.per_object or ranks)], is_whole) for at in range(ranks)
        ]
    return _round_robin(node, homes, ranks, each)
