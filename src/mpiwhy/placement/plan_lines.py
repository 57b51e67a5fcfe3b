"""A plan as a launch line: plain flags where they are predicted to give it, otherwise masks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from mpiwhy.cpulist import format_cpus, format_list
from mpiwhy.launchers.context import LaunchContext
from mpiwhy.launchers.errors import Unpredictable
from mpiwhy.launchers.prefix_commands import LOCAL_RANKS, PIN_BY_LOCAL_RANK, pin_in_blocks
from mpiwhy.libraries import mpi, mvapich
from mpiwhy.libraries.mpi import Software
from mpiwhy.placement.planner import Plan
from mpiwhy.placement.predict import launch_of, predict_binding
from mpiwhy.topology.machine import Cpus, Machine

# The version that each name stands for when none is given or installed.
NEWEST = {"openmpi": "5", "mpich": "5.0", "intel": "2021.19", "srun": None}
COMMANDS = {"openmpi": "mpirun", "mpich": "mpiexec", "intel": "mpiexec", "srun": "srun"}
_LONGEST_LIST = 4096
Way = tuple[list[str], dict[str, str]]  # flags and variables


@dataclass(frozen=True)
class Line:
    launcher: Software
    env: dict[str, str]
    argv: list[str]  # the program goes at its end
    uses_masks: bool


class _Shape:
    def __init__(self, machine: Machine, plan: Plan) -> None:
        self.machine = machine
        # The allowed CPUs may be a cpuset, which launchers see, or a mask, which most ignore.
        self.views = [machine]
        self.views += [replace(machine, allowed=machine.cpus)] * (machine.allowed != machine.cpus)
        self.masks = [slot.cpus for slot in plan.slots]
        self.ranks, self.cpus = len(self.masks), len(self.masks[0])
        self.cores = machine.count_cores(self.masks[0])
        levels = {
            "numa": machine.numa_domains,
            "socket": machine.packages,
            "l3cache": machine.caches.get(3, ()),
            "l2cache": machine.caches.get(2, ()),
        }
        self.domains = {name: len(machine.usable(each)) for name, each in levels.items() if each}

    def listed(self, separator: str, written: Callable[[Cpus], str]) -> str | None:
        """A mask for each rank."""
        entries, length = [], 0
        for mask in self.masks:
            entries.append(written(mask))
            if (length := length + len(entries[-1]) + 1) > _LONGEST_LIST:
                return None
        return separator.join(entries)


def _open_mpi(shape: _Shape, version: int) -> Iterator[list[str]]:
    yield ["--bind-to", "none"]
    names = {
        name: "package" if (name, version) == ("socket", 5) else name for name in shape.domains
    }
    targets = ["slot"]
    targets += [f"ppr:{-(-shape.ranks // n)}:{names[name]}" for name, n in shape.domains.items()]
    targets += names.values()
    yield from (
        ["--map-by", f"{target}:PE={shape.cores}", "--bind-to", "core"] for target in targets
    )
    for target in targets:
        flags = ["--map-by", f"{target}:PE={shape.cpus}", "--bind-to", "hwthread"]
        yield ["--use-hwthread-cpus", *flags]
    for name, count in shape.domains.items():
        pattern = f"ppr:{-(-shape.ranks // count)}:{names[name]}"
        yield ["--map-by", pattern, "--bind-to", f"{names[name]}:overload-allowed"]


def _hydra(shape: _Shape) -> Iterator[list[str]]:
    yield ["-bind-to", "none"]
    for unit, count in (("core", shape.cores), ("hwthread", shape.cpus)):
        binding = ["-bind-to", unit if count == 1 else f"{unit}:{count}"]
        yield binding
        yield from ([*binding, "-map-by", name] for name in shape.domains)
        yield [
            *binding,
            "-map-by",
            f"core:{max(1, len(shape.machine.usable_cores) // shape.ranks)}",
        ]


def _plain_ways(shape: _Shape, software: Software) -> list[Way]:
    if software.name == "openmpi":
        return [(flags, {}) for flags in _open_mpi(shape, software.release[0])]
    if software.name in ("mpich", "mvapich"):
        return [(flags, {}) for flags in _hydra(shape)]
    if software.name == "intel":
        domains = ("core", str(shape.cpus), "auto")
        settings = [*({"I_MPI_PIN_DOMAIN": each} for each in domains), {"I_MPI_PIN": "0"}]
        return [([], each) for each in settings]
    return [([f"--cpus-per-task={shape.cpus}", "--cpu-bind=cores", "-m", "block:block"], {})]


def _own_masks(shape: _Shape, software: Software) -> Way | None:
    """In the launcher's own way; None if the list would be too long to read."""
    if software.name == "openmpi":
        listed = shape.listed("/", format_cpus)
        return (
            (["--bind-to", "none", "sh", "-c", PIN_BY_LOCAL_RANK, listed], {}) if listed else None
        )
    if software.name in ("mpich", "mvapich"):  # older versions read no ranges
        listed = shape.listed(",", lambda mask: "+".join(map(str, sorted(mask))))
        return (["-bind-to", f"user:{listed}"], {}) if listed else None
    if not (listed := shape.listed(",", lambda mask: hex(sum(1 << cpu for cpu in mask)))):
        return None
    if software.name == "intel":
        return [], {"I_MPI_PIN_DOMAIN": f"[{listed}]"}
    # srun heeds masks only in a step that holds the whole node.
    return [f"--mincpus={len(shape.machine.cpus)}", f"--cpu-bind=mask_cpu:{listed}"], {}


def _masks_in_blocks(shape: _Shape, software: Software) -> Way:
    """Each mask stands once, and no CPU is in two, so this fits a word for any node."""
    blocks, below = [], 0
    for mask, ranks in groupby(shape.masks):
        below += len(list(ranks))
        blocks.append(f"{below}:{format_cpus(mask)}")
    pin = ["sh", "-c", pin_in_blocks(LOCAL_RANKS[software.name]), " ".join(blocks)]
    if software.name == "intel":
        return pin, {"I_MPI_PIN": "0"}
    unbound = {
        "openmpi": ["--bind-to", "none"],
        "mpich": ["-bind-to", "none"],
        "mvapich": ["-bind-to", "none"],
        "srun": [f"--mincpus={len(shape.machine.cpus)}", "--cpu-bind=none"],
    }
    return [*unbound[software.name], *pin], {}


def _with_masks(shape: _Shape, software: Software, rankfile: str | None) -> Way:
    if software.name == "openmpi" and rankfile:
        new, old = ["--map-by", f"rankfile:file={rankfile}"], ["--rankfile", rankfile]
        return (new if software.release >= (5,) else old), {}
    return _own_masks(shape, software) or _masks_in_blocks(shape, software)


def _gives(shape: _Shape, software: Software, words: list[str], env: dict[str, str]) -> bool:
    for view in shape.views:
        site = LaunchContext(view, shape.machine.allowed, env=env)
        try:
            binding = predict_binding(launch_of([*words, "./app"], software, site), site)
        except Unpredictable:
            return False
        if binding.only_sizes or binding.masks != shape.masks:
            return False
    return True


def _yield_switches(software: Software) -> dict[str, str]:
    """srun may start any library."""
    every = [Software(name, version) for name, version in NEWEST.items()]
    each = every if software.name == "srun" else [software]
    return {name: on for library in each for name, on in mpi.yield_switch(library).items()}


def line_for(
    machine: Machine, plan: Plan, software: Software, command: str, rankfile: str | None = None
) -> Line:
    """`rankfile`: where the caller has written `rankfile_text`, for Open MPI to use."""
    shape = _Shape(machine, plan)
    start = [command, *["-N", "1"] * (software.name == "srun"), "-n", str(shape.ranks)]
    if software.name == "openmpi" and plan.yields:
        start.append("--oversubscribe")
    if software.name == "srun" and shape.ranks > len(machine.cpus):
        start.append("--overcommit")
    ways = [] if rankfile and software.name == "openmpi" else _plain_ways(shape, software)
    plain = next((way for way in ways if _gives(shape, software, start + way[0], way[1])), None)
    flags, env = plain or _with_masks(shape, software, rankfile)
    env = {"OMP_NUM_THREADS": str(plan.threads), **env}
    env |= mvapich.without_pinning(software, {})
    env |= _yield_switches(software) if plan.yields else {}
    return Line(software, env, start + flags, not plain)


def rankfile_text(machine: Machine, masks: Sequence[Cpus]) -> str | None:
    """None unless each rank has whole cores of its own, which is what a rankfile counts."""
    cores = machine.usable_cores
    owned = [[at for at, core in enumerate(cores) if core <= mask] for mask in masks]
    covered = [sum(len(cores[at]) for at in own) for own in owned]
    if covered != list(map(len, masks)) or sum(covered) > len(machine.allowed):
        return None
    return "".join(f"rank {n}=localhost slot={format_list(own)}\n" for n, own in enumerate(owned))
