"""The node's cores, caches, packages and NUMA nodes, from sysfs."""

from mpiwhy.cpulist import parse_cpus
from mpiwhy.linux import procfs
from mpiwhy.recording.records import Topology


def _list(path: str) -> str:
    return procfs.read_text(path).strip()


def _groups(root: str, name: str) -> list[str]:
    groups: list[str] = []
    seen: set[int] = set()
    for cpu in sorted(parse_cpus(_list(f"{root}/cpu/online"))):
        if cpu not in seen:
            groups.append(_list(f"{root}/cpu/cpu{cpu}/{name}") or str(cpu))
            seen |= parse_cpus(groups[-1])
    return groups


def _caches(root: str, cores: list[str]) -> dict[int, list[str]]:
    caches = {}
    for index in range(2, 5) if cores else ():  # 0 and 1 are the first level's
        first, last = (f"{root}/cpu/cpu{min(parse_cpus(cores[at]))}/cache" for at in (0, -1))
        level = _list(f"{first}/index{index}/level")
        if not level.isdigit():
            break
        name = f"index{index}/shared_cpu_list"
        # A private cache is not worth a read for each core. Hybrid CPUs differ at the two ends.
        is_private = [_list(f"{first}/{name}"), _list(f"{last}/{name}")] == [cores[0], cores[-1]]
        caches[int(level)] = cores if is_private else _groups(root, f"cache/{name}")
    return caches


def read_topology(root: str = "/sys/devices/system") -> Topology:
    nodes = sorted(parse_cpus(_list(f"{root}/node/online")))
    cores = _groups(root, "topology/thread_siblings_list")
    return Topology(
        cores=cores,
        caches=_caches(root, cores),
        packages=_groups(root, "topology/core_siblings_list"),
        numa_nodes={node: _list(f"{root}/node/node{node}/cpulist") for node in nodes},
    )
