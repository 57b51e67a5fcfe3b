import pytest

from mpiwhy.cpulist import parse_cpus
from mpiwhy.linux.sysfs import read_topology
from mpiwhy.topology.hwloc import parse_xml
from mpiwhy.topology.synthetic import parse_description
from tests.support.dry_runs import hwloc, write_topology

DESCRIPTIONS = [
    "pack:2 numa:2 l3:2 l2:2 l1:1 core:1 pu:2",
    "Package:2 [NUMANode(memory=1GB)] L3Cache:2(size=1MB) L2Cache:9 Core:1 PU:2(indexes=2*36:1*2)",
    "numa:2 pack:2 l3:1 l2:1 core:2 pu:1(indexes=0,4,1,5,2,6,3,7)",
]


def hwlocs_groups(source, kind):
    count = int(hwloc("hwloc-calc", "--input", source, "--number-of", kind, "all"))
    ask = ("hwloc-calc", "--input", source, "--physical-output", "--intersect", "pu")
    return [parse_cpus(hwloc(*ask, f"{kind}:{at}")) for at in range(count)]


@pytest.mark.parametrize("description", DESCRIPTIONS)
def test_a_description_and_both_versions_of_xml_read_as_hwloc_reads_them(description, tmp_path):
    new = write_topology(tmp_path / "2.xml", description)
    old = write_topology(tmp_path / "1.xml", description, "--export-xml-flags", "v1")
    assert 'type="Cache"' in old.read_text()
    expected = [hwlocs_groups(new, kind) for kind in ("core", "l2", "l3", "numa", "package")]
    for machine in (
        parse_description(description),
        *(parse_xml(f.read_bytes()) for f in (new, old)),
    ):
        levels = (
            machine.cores,
            machine.caches[2],
            machine.caches[3],
            machine.numa_domains,
            machine.packages,
        )
        assert [machine.usable(level) for level in levels] == expected


def test_xml_keeps_its_cpuset_and_its_nodes_without_cpus(tmp_path):
    whole = "pack:2 numa:1 core:2 pu:2"
    limited = write_topology(tmp_path / "a.xml", whole, "--disallowed", "--allow", "0x3c")
    machine = parse_xml(limited.read_bytes())
    assert (machine.cpus, machine.allowed) == (parse_cpus("0-7"), parse_cpus("2-5"))
    halved = write_topology(tmp_path / "b.xml", whole, "--restrict", "0x0f")
    assert parse_xml(halved.read_bytes()).numa_nodes == {0: parse_cpus("0-3"), 1: frozenset()}


@pytest.mark.parametrize("typed", ["PACK:2  Core:4\tPU:2\r\n", "sockets: 2, cores: 4, threads: 2"])
def test_a_description_may_be_typed_loosely(typed):
    assert parse_description(typed) == parse_description("pack:2 core:4 pu:2")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("pack:2 cor:4", "`cor` is none of"),
        ("pack:2 core:four", "TYPE:COUNT"),
        ("pack:2 core:0", "0 CPUs"),
        ("pack:99999 core:99999", "8,192 are possible"),
        ("core:2 pack:2", "from packages down"),
        ("pack:2", "no cores"),
        ("core:2 core:2", "twice"),
        ("core:2 pu:1(indexes=1,1)", "not 2 numbers"),
    ],
)
def test_a_bad_description_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_description(text)


def test_caches_come_from_sysfs_even_where_cores_differ(tmp_path):
    second_level = ["0", "1", "2-3", "2-3"]
    files = {"cpu/online": "0-3"}
    for cpu, shared in enumerate(second_level):
        for index, cpus in ((2, shared), (3, "0-3")):
            files[f"cpu/cpu{cpu}/cache/index{index}/level"] = str(index)
            files[f"cpu/cpu{cpu}/cache/index{index}/shared_cpu_list"] = cpus
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert read_topology(str(tmp_path)).caches == {2: ["0", "1", "2-3"], 3: ["0-3"]}
