"""hwloc's XML and synthetic descriptions."""

from math import prod

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpiwhy.cli.main import dispatch
from mpiwhy.cpulist import format_list
from mpiwhy.errors import UserError
from mpiwhy.linux.sysfs import read_topology
from mpiwhy.model.machine import machine_of
from mpiwhy.topology.hwloc import parse_xml
from mpiwhy.topology.synthetic import parse_description
from tests.support.refusals import answer_or_refusal
from tests.support.texts import damaged, jumbles

LEVELS = ("pack", "numa", "l3", "core", "pu")


@st.composite
def machines(draw, most=3):
    arities = [draw(st.integers(1, most)) for _ in LEVELS]
    numbers = list(range(prod(arities)))
    draw(st.randoms(use_true_random=True)).shuffle(numbers)
    levels = " ".join(map("{}:{}".format, LEVELS, arities))
    machine = parse_description(f"{levels}(indexes={','.join(map(str, numbers))})")
    assert [len(each) for each in parts(machine)] == [prod(arities[:n]) for n in (1, 2, 3, 4)]
    return machine


def parts(machine):
    levels = (machine.packages, machine.numa_domains, machine.caches[3], machine.cores)
    return [set(level) for level in levels]


def as_xml(machine):
    def element(kind, at, cpus):
        bits = sum(1 << cpu for cpu in cpus)
        words = (bits >> shift & 0xFFFFFFFF for shift in range(max(cpus) // 32 * 32, -1, -32))
        cpuset = ",".join(f"{word:#010x}" if word else "" for word in words)
        return f'<object type="{kind}" os_index="{at}" depth="3" cpuset="{cpuset}"/>'

    levels = zip(("Package", "NUMANode", "L3Cache", "Core"), parts(machine), strict=True)
    elements = [element(kind, *each) for kind, level in levels for each in enumerate(level)]
    elements += [element("PU", cpu, {cpu}) for cpu in machine.cpus]
    return f"<topology>{''.join(elements)}</topology>"


def assert_is_sound(machine):
    assert machine.allowed
    assert sorted(cpu for core in machine.usable_cores for cpu in core) == sorted(machine.allowed)
    for level in (machine.packages, machine.numa_domains, *machine.caches.values()):
        assert all(group <= machine.cpus for group in level)


@settings(max_examples=40)
@given(machines())
def test_a_machine_comes_back_from_xml(machine):
    assert_is_sound(machine)
    assert parts(parse_xml(as_xml(machine).encode())) == parts(machine)


@settings(max_examples=15)
@given(machines(most=2))
def test_a_machine_comes_back_from_sysfs(tmp_path_factory, machine):
    texts = {"cpu/online": machine.cpus, "node/online": machine.numa_nodes}
    texts |= {f"node/node{node}/cpulist": cpus for node, cpus in machine.numa_nodes.items()}
    for name, level in (
        ("topology/thread_siblings_list", machine.cores),
        ("topology/core_siblings_list", machine.packages),
        ("cache/index2/shared_cpu_list", machine.caches[3]),
    ):
        texts |= {f"cpu/cpu{cpu}/{name}": group for group in level for cpu in group}
    texts |= {f"cpu/cpu{cpu}/cache/index2/level": [3] for cpu in machine.cpus}
    root = tmp_path_factory.mktemp("sys")
    for name, numbers in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(format_list(numbers) + "\n")
    assert parts(machine_of(read_topology(str(root)), machine.cpus)) == parts(machine)


@given(damaged(as_xml(parse_description("pack:1 l3:1 core:2 pu:2"))))
def test_damaged_xml_is_a_machine_or_is_refused(text):
    if machine := answer_or_refusal(parse_xml, text.encode(), errors=ValueError):
        assert_is_sound(machine)


@given(
    damaged("pack:2 [numa] l3:2 core:2 pu:2(indexes=2*8:1*2)")
    | jumbles("pack:2 ", "numa:2 ", "[numa]", "l2:3 ", "core:2 ", "pu:2 ", "(indexes=1,0)")
)
def test_any_description_is_a_machine_or_is_refused(text):
    if machine := answer_or_refusal(parse_description, text, errors=ValueError):
        assert_is_sound(machine)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("core:8192" + " numa:1" * 9000, "more than 32 levels"), ("core:2 l2:2", "does not end with")],
    ids=["deep", "below-the-cores"],
)
def test_a_description_that_no_machine_has(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_description(text)


def test_endless_space_in_a_description_is_searched_once():
    with pytest.raises(ValueError, match="TYPE:COUNT"):
        parse_description("[numa" + " " * 500_000 + "!")


@pytest.mark.parametrize("data", [b"core:2 pu:1(indexes=0,\x9d)", "core:2".encode("utf-16")])
def test_a_file_that_is_not_utf_8_is_refused_as_that(data, tmp_path):
    (tmp_path / "node").write_bytes(data)
    with pytest.raises(UserError, match=r"(?i)utf-8"):
        dispatch(["plan", "--ranks=1", f"--topology={tmp_path}/node"])
