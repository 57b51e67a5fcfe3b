"""What the ranks of a launch line would get: masks, threads and yielding."""

import os
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from mpiwhy.launchers import programs
from mpiwhy.launchers.base import Launcher
from mpiwhy.launchers.cmdline import Context, Option
from mpiwhy.launchers.context import Binding, LaunchContext
from mpiwhy.launchers.errors import Refused, Unpredictable, not_modelled
from mpiwhy.launchers.hydra import binding as hydra
from mpiwhy.launchers.hydra.launcher import Hydra
from mpiwhy.launchers.intel import binding as intel
from mpiwhy.launchers.intel.launcher import Intel
from mpiwhy.launchers.launch import Launch
from mpiwhy.launchers.openmpi import binding as openmpi
from mpiwhy.launchers.openmpi import ignored
from mpiwhy.launchers.openmpi.launcher import OpenMpi
from mpiwhy.launchers.prefixes import Prefix, read_prefix
from mpiwhy.launchers.rewrite import launcher_of
from mpiwhy.launchers.settings import steering
from mpiwhy.launchers.srun import binding as srun
from mpiwhy.launchers.srun.launcher import Srun
from mpiwhy.libraries import mpi, pool_sizes
from mpiwhy.libraries import thread_pools as pools
from mpiwhy.libraries.mpi import Software
from mpiwhy.placement.mvapich import pinned_in_init
from mpiwhy.recording.records import Gap
from mpiwhy.topology.machine import Cpus, Machine

Linker = Callable[[str], list[str] | None]  # a program's libraries, if they can be read


class LocalRank(NamedTuple):
    number: int
    cpus: frozenset[int]
    pools: Mapping[pools.Pool, int]  # each size counts the main thread

    @property
    def threads(self) -> int:
        """Pools take turns, so the largest counts."""
        return max(self.pools.values(), default=1)


@dataclass(frozen=True)
class Forecast:
    launch: Launch
    machine: Machine  # its allowed CPUs are those that the ranks inherit or are bound to
    binding: Binding
    ranks: list[LocalRank]
    yields: bool | None
    knows_threads: bool
    foreign_library: str | None  # an MPI library that this launcher cannot start
    gaps: list[Gap]


def _exported(options: Sequence[Option], env: Mapping[str, str]) -> dict[str, str]:
    found = {}
    for option in options:
        name, equals, value = "=".join(option.values).partition("=")
        if option.name in ("mca", "gmca", "omca", "gomca"):
            found[f"OMPI_MCA_{name}"] = value
        elif option.name in ("x", "env", "genv") and (equals or name in env):
            found[name] = value if equals else env[name]
    return found


def _settings(launcher: Launcher, context: Context, prefix: Prefix) -> dict[str, str]:
    """As the ranks of one program have them."""
    env, software = launcher.launch.caller_settings, launcher.launch.launcher
    options = [*launcher.line.find("genv", "mca", "gmca", "omca", "gomca"), *context.options]
    if software and software.name == "openmpi" and launcher.line.contexts[0] is not context:
        numbers = [int(part) for part in (software.version or "").split(".") if part.isdigit()]
        options = launcher.line.contexts[0].options * (numbers >= [5, 0, 10]) + options
    exported = {} if isinstance(launcher, Srun) else _exported(options, env)
    merged = {**env, **exported, **prefix.variables}
    return steering({name: value for name, value in merged.items() if value is not None})


def launch_of(
    words: Sequence[str], software: Software, site: LaunchContext, place: int = 0
) -> Launch:
    """What can be said before the ranks are placed."""
    env, cpus_per_core = steering(site.env), max(map(len, site.machine.usable_cores))
    library = None if software.name == "srun" else software
    launch = Launch(software, library, list(words), place, words[0], frozenset(), env, 1, 1)
    entries = ignored.entries_in(list(site.defaults.items()))
    launch = replace(
        launch,
        cpus_per_core=cpus_per_core,
        caller_settings=env,
        cores_in=site.machine.cores_in,
        file_settings={name: entry.value for name, entry in entries.items()},
    )
    launcher = launcher_of(launch)
    return replace(launch, settings=_settings(launcher, launcher.line.contexts[0], Prefix([])))


def predict_binding(launch: Launch, site: LaunchContext) -> Binding:
    """Raises Unpredictable, or ValueError for a value that no launcher would take."""
    if name := next((n for n in ("HWLOC_XMLFILE", "HWLOC_SYNTHETIC") if n in site.env), None):
        raise Unpredictable(f"{name} gives the launcher another topology", "Use --topology for it.")
    match launcher_of(launch):
        case OpenMpi() as launcher:
            return openmpi.predict(launcher, site)
        case Intel() as launcher:
            return intel.predict(launcher, site)
        case Hydra() as launcher:
            return hydra.predict(launcher, site)
        case Srun() as launcher:
            return srun.predict(launcher, site)
    raise not_modelled(launch.words[0])


def would_be_refused(
    command: Sequence[str], changes: Mapping[str, str | None], launch: Launch, site: LaunchContext
) -> bool:
    """For an edited form of the launch, with these changes to its variables."""
    if not launch.launcher:
        return False
    prefix = read_prefix(command)
    env = {k: v for k, v in {**site.env, **changes, **prefix.variables}.items() if v is not None}
    site = replace(site, env=env)
    try:
        predict_binding(launch_of(prefix.rest, launch.launcher, site), site)
    except Unpredictable as reason:
        return isinstance(reason, Refused)
    return False


def repinned(mask: Cpus, prefix: Prefix, local_rank: int, machine: Machine) -> Cpus:
    """A rank's mask after the commands in front of its program."""
    if not prefix.masks:
        return mask
    listed = prefix.masks if len(prefix.masks) == 1 else prefix.masks[local_rank : local_rank + 1]
    if not listed or listed[0].isdisjoint(machine.allowed):
        raise Unpredictable("a wrapper names no CPU that the job may use", "Name others.")
    if prefix.narrows_only and not listed[0] <= mask:
        raise Unpredictable("numactl names CPUs outside the mask that it gets", "Name others.")
    return listed[0] & machine.allowed


class _Program:
    """One part of a launch line."""

    def __init__(self, launcher: Launcher, context: Context, linker: Linker) -> None:
        self.prefix = read_prefix(context.program)
        if not self.prefix.rest:
            raise ValueError("the line names no program")
        self.name = self.prefix.rest[0]
        self.settings = _settings(launcher, context, self.prefix)
        self.settings |= pool_sizes.flag_settings(self.prefix.rest)
        self.libraries = linker(self.name)
        self.pools = pool_sizes.linked_pools(self.libraries or [])
        counts = [o for o in context.options if o.name in launcher.rank_count_options]
        self.ranks = int(counts[-1].values[0]) if counts else None
        self.is_opaque = self.libraries is None or programs.is_python(self.name)
        if self.is_opaque:  # a size that the user sets shows that there is a pool to size
            sized = (pools.GOMP, pools.OPENBLAS, pools.MKL, pools.NUMBA, pools.KOKKOS)
            self.pools = [pool for pool in sized if self.settings.get(pool.sized_by[0])]

    def sizes(self, machine: Machine, mask: Cpus, threads: int | None) -> dict[pools.Pool, int]:
        if threads:
            return {next(iter(self.pools), pools.PROGRAM): threads}
        cpus, cores = len(mask), machine.count_cores(mask)
        return {pool: pool_sizes.size_of(pool, self.settings, cpus, cores) for pool in self.pools}

    def gaps(self, threads: int | None) -> list[Gap]:
        gaps, what, say = [], f"the threads of {self.name}", "Say how many with --threads K."
        missing = [name for name in self.libraries or [] if os.sep not in name]
        if self.is_opaque and not threads:
            cause = "it is a script, an interpreter, a static program or not on this machine"
            counted = ", so only the sizes that variables set were counted" * bool(self.pools)
            gaps.append(Gap(what, cause + counted, say))
        elif missing and not threads:
            gaps.append(Gap(what, f"its library {missing[0]} was not found", say))
        if not pools.openmp_binding_follows_mask(self.settings):
            cause = "OpenMP is told to put threads on CPUs of its own choice"
            gaps.append(Gap(what, cause, "Measure them with `mpiwhy run`."))
        return gaps


def _library(launch: Launch, program: _Program) -> tuple[Software | None, str | None]:
    """The MPI library, and its file if the launcher is of the other family."""
    path = mpi.library_among(program.libraries or [])
    family = mpi.family_of(path)
    if launch.library and family and launch.library.name not in family:
        return None, path
    return launch.library or (Software("openmpi", None) if family == ("openmpi",) else None), None


def forecast(
    launch: Launch, site: LaunchContext, linker: Linker, threads: int | None = None
) -> Forecast:
    """`threads`: how many each rank starts, whatever it links."""
    binding, launcher = predict_binding(launch, site), launcher_of(launch)
    share = binding.share
    parts = [_Program(launcher, context, linker) for context in launcher.line.contexts]
    ends = list(accumulate(part.ranks or share.job_ranks for part in parts))
    ranks = []
    interned = cache(lambda mask: mask)  # many ranks can have one wide mask
    sizes = cache(lambda part, mask: part.sizes(site.machine, mask, threads))
    for at, (number, given) in enumerate(zip(share.ranks, binding.masks, strict=True)):
        part = parts[bisect_right(ends, number)]
        mask = interned(repinned(given, part.prefix, at, site.machine))
        ranks.append(LocalRank(number, mask, sizes(part, mask)))
    library, foreign = _library(launch, parts[0])
    may_call_init = parts[0].is_opaque or mpi.library_among(parts[0].libraries or [])
    if may_call_init and (
        pinned := pinned_in_init(binding, library, parts[0].settings, site.machine)
    ):
        binding = pinned  # pools have taken their sizes by then
        ranks = [r._replace(cpus=mask) for r, mask in zip(ranks, pinned.masks, strict=True)]
    told = {"SLURM_STEP_NUM_TASKS": str(share.job_ranks)} if isinstance(launcher, Srun) else {}
    if isinstance(launcher, OpenMpi):
        told["OMPI_COMM_WORLD_SIZE"] = str(share.job_ranks)
        told["OMPI_MCA_mpi_oversubscribe"] = str(int(len(ranks) > share.slots))
    launch = replace(
        launch,
        library=library,
        settings=parts[0].settings | told,
        hosts=share.job_hosts,
        ranks_per_host=len(ranks),
        leaves_node=share.job_hosts > 1 or share.host not in (site.host, "localhost"),
    )
    yields = binding.yields
    if yields is None and library:
        yields = mpi.is_set_to_yield(library, launch.settings)
    used = (binding.granted or site.inherited).union(*{rank.cpus for rank in ranks})
    return Forecast(
        launch,
        replace(site.machine, allowed=used),
        binding,
        ranks,
        yields,
        bool(threads) or all(part.pools or not part.is_opaque for part in parts),
        foreign,
        list({(gap.what, gap.cause): gap for part in parts for gap in part.gaps(threads)}.values()),
    )
