"""The hardware of a recorded node, in the form that planning and prediction use."""

from collections.abc import Iterable

from mpiwhy.cpulist import Cpus, parse_cpus
from mpiwhy.recording.records import Topology
from mpiwhy.topology.machine import Machine


def machine_of(topology: Topology, allowed: Cpus, quota_cpus: float | None = None) -> Machine:
    cores = [cpus for core in topology.cores if (cpus := parse_cpus(core))]
    cores += [frozenset({cpu}) for cpu in sorted(allowed.difference(*cores))]  # sysfs was hidden
    cpus = frozenset().union(*cores)

    def groups(lists: Iterable[str]) -> list[Cpus]:
        return [group for text in lists if (group := parse_cpus(text) & cpus)]

    return Machine(
        cores=cores,
        caches={level: groups(lists) for level, lists in topology.caches.items()},
        numa_nodes={node: parse_cpus(text) & cpus for node, text in topology.numa_nodes.items()},
        packages=groups(topology.packages) or [cpus],
        allowed=allowed or cpus,
        quota_cpus=quota_cpus,
    )
