"""The versions, machines and settings of a run, which a reader elsewhere cannot look up."""

from collections.abc import Iterable, Mapping

from mpiwhy import __version__, wording
from mpiwhy.model.run import Node, Run

MOST_KINDS = 4
MOST_SETTINGS = 80
LONGEST_SETTING = 200


def hardware(node: Node) -> str:
    packages, numa_nodes = len(node.topology.packages), len(node.topology.numa_nodes)
    cpus = sum(map(len, node.cores))
    parts = [wording.count(packages, "package")] * (packages > 1)
    parts += [wording.count(numa_nodes, "NUMA node")] * (numa_nodes > 1)
    parts += [wording.count(len(node.cores), "core") if node.cores else "cores unknown"]
    return ", ".join(parts + [f"{cpus:,} hardware threads"] * (cpus > len(node.cores)))


def _kinds(found: Iterable[object]) -> str:
    kinds = list(dict.fromkeys(str(each) for each in found if each))
    more = [f"and {len(kinds) - MOST_KINDS:,} more"] * (len(kinds) > MOST_KINDS)
    return "; ".join(kinds[:MOST_KINDS] + more) or "not seen"


def versions(run: Run) -> dict[str, str]:
    launches = [job.launch for job in run.jobs] + run.unseen
    alike: dict[str, list[str]] = {}
    for node in run.nodes:
        alike.setdefault(hardware(node), []).append(node.host)
    recorded_by = run.start.version if run.start else __version__
    return {
        "MPI library": _kinds(launch.library for launch in launches),
        "Launcher": _kinds(launch.launcher for launch in launches),
        "Nodes": _kinds(f"{wording.hosts(hosts)}: {kind}" for kind, hosts in alike.items()),
        "Kernel": _kinds(node.kernel for node in run.nodes),
        "mpiwhy": __version__ + f" (recorded by {recorded_by})" * (recorded_by != __version__),
    }


def _assignments(settings: Mapping[str, str]) -> list[str]:
    lines = [
        wording.shorten(f"{name}={wording.shell_word(value)}", LONGEST_SETTING)
        for name, value in sorted(settings.items())
    ]
    more = [f"... and {len(lines) - MOST_SETTINGS:,} more"] * (len(lines) > MOST_SETTINGS)
    return lines[:MOST_SETTINGS] + more


def settings(run: Run) -> dict[str, list[str]]:
    """The variables that steer MPI and threads, by who set them."""
    of_rank = run.jobs[0].launch.settings if run.jobs else {}
    added = {name: value for name, value in of_rank.items() if run.settings.get(name) != value}
    rank = "a rank of job 0" if len(run.jobs) > 1 else "a rank"
    found = {"Set by the caller": run.settings, f"Added on the way to {rank}": added}
    return {title: _assignments(each) for title, each in found.items() if each}
