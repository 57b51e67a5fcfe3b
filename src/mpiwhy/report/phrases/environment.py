"""The versions, machines and settings of a run, which a reader elsewhere cannot look up."""

from collections.abc import Iterable, Mapping

from mpiwhy import __version__, wording
from mpiwhy.libraries.mpi import Software
from mpiwhy.model.run import Node, Run
from mpiwhy.results.run import Version

MOST_KINDS = 4
MOST_SETTINGS = 80
LONGEST_SETTING = 200


def software_name(software: Version) -> str:
    return str(Software(software.name, software.version))


def hardware(packages: int, numa_nodes: int, cores: int, cpus: int) -> str:
    return wording.joined(
        ", ",
        packages > 1 and f"{packages:,} packages",
        numa_nodes > 1 and f"{numa_nodes:,} NUMA nodes",
        wording.count(cores, "core") if cores else "cores unknown",
        cpus > cores and f"{cpus:,} hardware threads",
    )


def hardware_of(node: Node) -> str:
    packages, numa_nodes = len(node.topology.packages), len(node.topology.numa_nodes)
    return hardware(packages, numa_nodes, len(node.cores), sum(map(len, node.cores)))


def _kinds(found: Iterable[object]) -> str:
    kinds = list(dict.fromkeys(str(each) for each in found if each))
    return "; ".join(wording.first_few(kinds, MOST_KINDS, "and {} more")) or "not seen"


def versions(run: Run) -> dict[str, str]:
    launches = [job.launch for job in run.jobs] + run.unseen
    alike: dict[str, list[str]] = {}
    for node in run.nodes:
        alike.setdefault(hardware_of(node), []).append(node.host)
    own = __version__
    if run.start and run.start.version != own:
        own += f" (recorded by {run.start.version})"
    return {
        "MPI library": _kinds(launch.library for launch in launches),
        "Launcher": _kinds(launch.launcher for launch in launches),
        "Nodes": _kinds(f"{wording.hosts(hosts)}: {kind}" for kind, hosts in alike.items()),
        "Kernel": _kinds(node.kernel for node in run.nodes),
        "mpiwhy": own,
    }


def _assignments(settings: Mapping[str, str]) -> list[str]:
    lines = [
        wording.shorten(f"{name}={wording.shell_word(value)}", LONGEST_SETTING)
        for name, value in sorted(settings.items())
    ]
    return wording.first_few(lines, MOST_SETTINGS, "... and {} more")


def settings(run: Run) -> dict[str, list[str]]:
    """The variables that steer MPI and threads, by who set them."""
    of_rank = run.jobs[0].launch.settings if run.jobs else {}
    added = {name: value for name, value in of_rank.items() if run.settings.get(name) != value}
    rank = "a rank of job 0" if len(run.jobs) > 1 else "a rank"
    found = {
        "Variables that were set when the command started": run.settings,
        f"Variables that the launcher or a script then set for {rank}": added,
    }
    return {title: _assignments(each) for title, each in found.items() if each}
