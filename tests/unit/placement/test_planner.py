from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpiwhy.cpulist import format_list, parse_cpus
from mpiwhy.placement.planner import plan_node
from mpiwhy.topology.synthetic import parse_description

TWO_SOCKETS = "pack:2 numa:1 core:4 pu:2"


@st.composite
def machines(draw, restricted=True):
    counts = [draw(st.integers(1, most)) for most in (3, 2, 3, 4)]
    siblings = draw(st.sampled_from([1, 2, 4]))
    cores = counts[0] * counts[1] * counts[2] * counts[3]
    numbering = draw(st.sampled_from(["", f"(indexes={siblings}*{cores}:1*{siblings})"]))
    machine = parse_description(
        "pack:{} numa:{} l3:{} core:{} ".format(*counts) + f"pu:{siblings}{numbering}"
    )
    if restricted and draw(st.booleans()):
        return replace(
            machine, allowed=draw(st.frozensets(st.sampled_from(sorted(machine.cpus)), min_size=1))
        )
    return machine


@st.composite
def requests(draw, restricted=True):
    machine = draw(machines(restricted))
    most = draw(st.sampled_from([4, len(machine.usable_cores), len(machine.allowed) + 5]))
    return machine, draw(st.integers(1, most)), draw(st.none() | st.integers(1, 9))


def cores_of(machine, cpus):
    return {core for core in machine.cores if core & cpus}


def levels(machine):
    return [machine.caches[3], list(machine.numa_nodes.values()), machine.packages]


@given(requests())
def test_ranks_and_threads_share_only_when_they_must(request):
    machine, ranks, threads = request
    plan = plan_node(machine, ranks, threads)
    cores = cores_of(machine, machine.allowed)
    users = Counter(core for mask in plan.masks for core in cores_of(machine, mask))
    assert len(plan.masks) == ranks
    assert all(mask <= machine.allowed and len(mask) >= plan.threads > 0 for mask in plan.masks)
    assert plan.yields == (ranks > len(cores))
    assert max(users.values()) == 1 or users.keys() == cores
    if ranks <= len(machine.allowed):
        assert max(Counter(cpu for mask in plan.masks for cpu in mask).values()) == 1
    if threads and ranks * threads <= len(machine.allowed):
        assert plan.threads == threads
    if ranks * plan.threads <= len(cores):
        assert {len(cores_of(machine, mask)) for mask in plan.masks} == {plan.threads}


@given(requests())
def test_as_many_ranks_as_can_stay_inside_each_kind_of_domain(request):
    machine, ranks, threads = request
    plan = plan_node(machine, ranks, threads)
    if ranks * plan.threads <= len(cores_of(machine, machine.allowed)):
        for level in levels(machine):
            room = sum(
                len(cores_of(machine, each & machine.allowed)) // plan.threads for each in level
            )
            inside = sum(any(mask <= each for each in level) for mask in plan.masks)
            assert inside == min(ranks, room)


@given(requests(restricted=False))
def test_domains_that_hold_whole_ranks_are_loaded_evenly(request):
    machine, ranks, threads = request
    plan = plan_node(machine, ranks, threads)
    for level in levels(machine):
        loads = [sum(mask <= each for mask in plan.masks) for each in level]
        assert sum(loads) < ranks or max(loads) - min(loads) <= 1


@given(requests(), st.floats(0.1, 40))
def test_threads_stay_within_a_quota(request, quota):
    machine, ranks, threads = request
    plan = plan_node(replace(machine, quota_cpus=quota), ranks, threads)
    assert ranks * plan.threads <= max(quota, ranks)


@pytest.mark.parametrize(
    ("description", "allowed", "ranks", "threads", "masks", "given_threads"),
    [
        (TWO_SOCKETS, "0-15", 2, 1, "0-1 8-9", 1),
        (TWO_SOCKETS, "0-15", 3, None, "0-3 4-7 8-11", 2),
        (TWO_SOCKETS, "0-15", 3, 4, "0-3 4-7 8-15", 4),
        (TWO_SOCKETS, "0-15", 4, 9, "0-3 4-7 8-11 12-15", 4),
        (TWO_SOCKETS, "6-13", 1, 2, "8-11", 2),
        ("pack:2 numa:1 core:6", "0-11", 3, None, "0-2 3-5 6-8", 3),
        ("pack:2 numa:1 core:6", "0-11", 3, 4, "0-3 4-5,10-11 6-9", 4),
        ("pack:2 numa:2 core:1", "0-3", 6, None, "0 0 1 2 2 3", 1),
        ("core:2", "0-1", 3, None, "0-1 0-1 0-1", 1),
    ],
)
def test_examples(description, allowed, ranks, threads, masks, given_threads):
    plan = plan_node(
        replace(parse_description(description), allowed=parse_cpus(allowed)), ranks, threads
    )
    assert (" ".join(format_list(mask) for mask in plan.masks), plan.threads) == (
        masks,
        given_threads,
    )


def test_a_node_with_only_memory_changes_nothing():
    machine = parse_description(TWO_SOCKETS)
    with_memory = replace(machine, numa_nodes={**machine.numa_nodes, 2: frozenset()})
    assert all(plan_node(with_memory, n) == plan_node(machine, n) for n in (1, 3, 8, 20))
