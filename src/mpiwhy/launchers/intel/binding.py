"""Intel MPI's pinning. It has no public source, so this covers only what 2021.19 was seen to do."""

import re
from collections.abc import Mapping
from itertools import accumulate

from mpiwhy.cpulist import Cpus, positive
from mpiwhy.errors import Refused, Unpredictable, not_modelled
from mpiwhy.launchers import hosts
from mpiwhy.launchers.base import Launcher
from mpiwhy.launchers.context import Binding, LaunchContext, masks_in_hex, objects, union
from mpiwhy.launchers.hydra.binding import OPTIONS, hosts_of, share_of
from mpiwhy.schedulers.slurm import SLURM
from mpiwhy.topology.machine import Machine

_LEVELS = {"core": "core", "socket": "package", "sock": "package", "numa": "numa", "node": "node"}
_MODELLED = ("I_MPI_PIN", "I_MPI_PIN_DOMAIN")
_PLACING = re.compile(r"I_MPI_(PIN|PERHOST|HYDRA_(TOPOLIB|HOST_FILE)|JOB_RESPECT)")
_SEEN = (2021, 19)


def _parts(total: int, parts: int) -> list[int]:
    """The first get what does not divide."""
    return [total // parts + (at < total % parts) for at in range(parts)]


def _divide(units: list[Cpus], ranks: int) -> list[Cpus]:
    sizes = _parts(len(units), ranks)
    return [union(units[end - n : end]) for n, end in zip(sizes, accumulate(sizes), strict=True)]


def _inside(groups: list[Cpus], home: Cpus) -> list[Cpus]:
    return [group for group in groups if group <= home]


def _homes(machine: Machine, ranks: int) -> list[Cpus]:
    """What it shares the ranks among first."""
    numa, packages = objects(machine, "numa"), objects(machine, "package")
    if len(numa) <= len(packages) or ranks <= len(packages):
        return packages
    if ranks % len(numa):
        raise not_modelled("Intel MPI's pinning where ranks do not divide among the NUMA nodes")
    return numa


def _shared_out(machine: Machine, ranks: int) -> list[Cpus]:
    cores = machine.usable_cores
    if ranks > len(machine.allowed):
        return [cores[rank % len(cores)] for rank in range(ranks)]
    if ranks > len(cores) and ranks % len(cores) and len(cores[0]) > 2:
        raise not_modelled("Intel MPI's default pinning where ranks share cores unevenly")
    packages = _homes(machine, ranks)
    if ranks < len(packages):
        if len(packages) % ranks:
            raise not_modelled("Intel MPI's default pinning on more packages than ranks")
        return _divide(packages, ranks)
    masks = []
    for package, count in zip(packages, _parts(ranks, len(packages)), strict=True):
        own = _inside(cores, package)
        if count <= len(own):
            masks += _divide(own, count)
            continue
        for core, sharing in zip(own, reversed(_parts(count, len(own))), strict=True):
            masks += _divide(machine.usable(frozenset({cpu}) for cpu in core), sharing)
    return masks


def _domains(machine: Machine, domain: str, settings: Mapping[str, str]) -> list[Cpus]:
    if domain in _LEVELS:
        return objects(machine, _LEVELS[domain])
    size = settings.get("OMP_NUM_THREADS", "") if domain == "omp" else domain
    if not size.isdigit():
        raise not_modelled(f"I_MPI_PIN_DOMAIN={domain}")
    cpus = positive(size, f"I_MPI_PIN_DOMAIN={domain}")
    cuts_a_domain = any(len(objects(machine, level)[0]) % cpus for level in ("numa", "package"))
    if cuts_a_domain or cpus % len(machine.usable_cores[0]):
        raise not_modelled(
            f"domains of {cpus} CPUs, which would split cores, NUMA nodes or packages"
        )
    return _divide(machine.usable_cpus, len(machine.allowed) // cpus)


def _in_domains(machine: Machine, domains: list[Cpus], ranks: int) -> list[Cpus]:
    if ranks >= len(domains):
        return [domains[rank % len(domains)] for rank in range(ranks)]
    packages = _homes(machine, ranks)
    shares = zip(packages, _parts(ranks, len(packages)), strict=True)
    return [domain for package, count in shares for domain in _inside(domains, package)[:count]]


def _masks(launcher: Launcher, node: LaunchContext, ranks: int) -> list[Cpus]:
    settings = launcher.launch.settings
    domain = settings.get("I_MPI_PIN_DOMAIN", "auto").lower().removesuffix(":compact")
    if re.fullmatch(r"\[0x[0-9a-f]+(,0x[0-9a-f]+)*\]", domain) and domain.count("x") == ranks:
        return masks_in_hex(domain[1:-1], node.inherited)
    machine = node.as_inherited
    for level in ("package", "numa", "core"):
        if len(set(map(len, objects(machine, level)))) > 1:
            raise not_modelled(f"Intel MPI's pinning where one {level} has more CPUs than another")
    if domain == "auto":
        masks = _shared_out(machine, ranks)
    else:
        masks = _in_domains(machine, _domains(machine, domain, settings), ranks)
    fills_node = sorted(map(len, masks)) == [len(machine.allowed) / ranks] * ranks
    software = launcher.launch.launcher
    if not fills_node and not (software and software.release >= _SEEN):
        raise Unpredictable(
            f"mpiwhy does not know how {software} pins ranks that do not divide the CPUs evenly"
        )
    return masks


def _share(launcher: Launcher, node: LaunchContext, per_host: int | None) -> hosts.Share:
    """Only a machine file counts ranks, and then it beats `-ppn`."""
    line, entries = launcher.line, hosts_of(launcher, node)
    if line.find("machinefile"):
        return share_of(launcher, entries, None, 1)
    if line.find("hosts") and any(host.slots for host in entries):
        raise Refused(
            "it reads all of `HOST:N` as a host's name",
            "Give the count with -ppn, or in a -machinefile.",
        )
    if line.find("hostfile"):
        entries = list(dict.fromkeys(hosts.Host(host.name, None) for host in entries))
    return share_of(launcher, entries, per_host, len(node.as_inherited.usable_cores))


def predict(launcher: Launcher, node: LaunchContext, pins: bool) -> Binding:
    launcher.line.require_known([*OPTIONS.split(), "print-rank-map"])
    for name, value in launcher.launch.settings.items():
        if _PLACING.match(name) and name not in _MODELLED:
            raise not_modelled(f"{name}={value}")
    for option in launcher.line.find("env"):
        if _PLACING.match("".join(option.values)):
            raise not_modelled(f"`{option}`")
    per_host = launcher.line.last_count("ppn")
    if per_host and SLURM.job_variable in node.env:  # it may prefer the scheduler's placement
        raise not_modelled("`-ppn` inside an allocation")
    share = _share(launcher, node, per_host)
    ranks = len(share.ranks)
    return Binding(share, _masks(launcher, node, ranks) if pins else [node.inherited] * ranks)
