"""The node's cores, packages and NUMA nodes, from sysfs."""

from mpiwhy.numberlist import parse_cpus
from mpiwhy.observe import procfs
from mpiwhy.recording.records import Topology


def _list(path: str) -> str:
    return procfs.text(procfs.read(path)).strip()


def _groups(root: str, name: str) -> list[str]:
    groups: list[str] = []
    seen: set[int] = set()
    for cpu in sorted(parse_cpus(_list(f"{root}/cpu/online"))):
        if cpu not in seen:
            groups.append(_list(f"{root}/cpu/cpu{cpu}/topology/{name}") or str(cpu))
            seen |= parse_cpus(groups[-1])
    return groups


def read_topology(root: str = "/sys/devices/system") -> Topology:
    nodes = sorted(parse_cpus(_list(f"{root}/node/online")))
    return Topology(
        cores=_groups(root, "thread_siblings_list"),
        packages=_groups(root, "core_siblings_list"),
        numa_nodes={node: _list(f"{root}/node/node{node}/cpulist") for node in nodes},
    )
