"""What the ranks of a launch line would get: masks, threads and yielding."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from mpiwhy import wording
from mpiwhy.cpulist import MOST_RANKS_ON_A_NODE, Cpus
from mpiwhy.errors import MEASURE_IT, Refused, Unpredictable, not_modelled
from mpiwhy.launchers import refusals
from mpiwhy.launchers.base import Launcher
from mpiwhy.launchers.context import Binding, LaunchContext
from mpiwhy.launchers.gpus import SETTINGS as GPU_SETTINGS
from mpiwhy.launchers.gpus import GpuGrant
from mpiwhy.launchers.launch import Launch
from mpiwhy.launchers.registry import by_name, launcher_of
from mpiwhy.launchers.settings import steering
from mpiwhy.libraries import mpi
from mpiwhy.libraries import thread_pools as pools
from mpiwhy.libraries.mpi import Software
from mpiwhy.placement.in_front import read_front
from mpiwhy.placement.prefix import Prefix, repinned
from mpiwhy.placement.rank_programs import Program, launcher_of_workers, programs_by_rank
from mpiwhy.placement.visible_gpus import VisibleGpus, at_launch, job_gpus, visible_gpus
from mpiwhy.placement.wrapped_program import Files
from mpiwhy.recording.records import Gap
from mpiwhy.schedulers.base import Env
from mpiwhy.topology.machine import Machine


class LocalRank(NamedTuple):
    number: int
    cpus: Cpus
    pools: Mapping[pools.Pool, int]  # each size counts the main thread

    @property
    def threads(self) -> int:
        """Pools take turns, so the largest counts."""
        return max(self.pools.values(), default=1)


class Prediction(NamedTuple):
    launch: Launch
    machine: Machine  # its allowed CPUs are those that the ranks inherit or are bound to
    binding: Binding
    ranks: list[LocalRank]
    yields: bool | None
    knows_threads: bool
    foreign_library: str | None  # an MPI library that this launcher cannot start
    gaps: list[Gap]
    gpus: VisibleGpus | None = None
    pinning_script: str = ""  # in front of the program, if it chooses the CPUs
    sees_libraries: bool = True  # or its pools are only those that variables ask for


def launch_of(
    words: Sequence[str], software: Software, node: LaunchContext, place: int = 0
) -> Launch:
    """What can be said before the ranks are placed."""
    env = steering(node.env)
    launch = Launch(
        launcher=software,
        library=software if by_name(software.name).is_part_of_library else None,
        words=list(words),
        place=place,
        executable=words[0],
        settings=env,
        cpus_per_core=max(map(len, node.machine.usable_cores)),
        caller_settings=env,
        cores_in=node.machine.cores_in,
    )
    launcher = launcher_of(launch)
    settings = steering(env | launcher.exported_to(launcher.line.contexts[0]))
    return replace(launch, settings=settings, file_settings=launcher.file_settings(node.defaults))


def predict_binding(launch: Launch, node: LaunchContext) -> Binding:
    """Raises Unpredictable, or ValueError for a value that no launcher would take."""
    if name := next((n for n in ("HWLOC_XMLFILE", "HWLOC_SYNTHETIC") if n in node.env), None):
        raise Unpredictable(
            f"{name} describes another node to the launcher",
            "Unset it, and describe that node with --topology.",
        )
    refusals.require_accepted(launcher_of(launch))
    return launcher_of(launch).predict(node)


def would_be_refused(
    command: Sequence[str], changes: Mapping[str, str | None], launch: Launch, node: LaunchContext
) -> bool:
    """For an edited form of the launch, with these changes to its variables."""
    launch = launch.outer or launch
    if not launch.launcher:
        return False
    prefix, _ = read_front(command)
    node = replace(node, env=prefix.applied_to({**node.env, **changes}))
    try:
        predict_binding(launch_of(prefix.rest, launch.launcher, node), node)
    except Unpredictable as reason:
        return isinstance(reason, Refused)
    return False


def _gpus_seen(
    launcher: Launcher,
    node: LaunchContext,
    grant: GpuGrant,
    listed: Sequence[Env],
    by_rank: Sequence[Program],
) -> VisibleGpus | Gap | None:
    if not job_gpus(node.machine, grant) or any(part.starter for part in by_rank):
        return None
    unclear = (p for p in by_rank if p.unread_script or p.unknown & {*GPU_SETTINGS})
    envs = [part.env_with(given) for part, given in zip(by_rank, listed, strict=True)]
    visible = visible_gpus(node.machine, grant, listed, envs)
    if part := next(unclear, None):
        cause = f"only running {part.unread_script or part.script.name or 'its script'} would tell"
    elif not grant.is_known:
        cause = f"that depends on how the site has set up {launcher.name}"
    elif not visible:
        cause = "the ranks' variables name GPUs in a way that depends on the node"
    else:
        scripts = (p.script.name for p in by_rank if p.script.assigned & {*GPU_SETTINGS})
        return visible._replace(script=next(scripts, ""))
    return Gap("which GPUs each rank sees", cause, MEASURE_IT)


def _unchanged(variables: Env, prefix: Prefix) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in prefix.variables}


def _library(launch: Launch, program: Program) -> tuple[Software | None, str | None]:
    """The MPI library, and its file if the launcher is of the other family."""
    path = mpi.library_among(program.libraries)
    family = mpi.family_of(path)
    if launch.library and family and launch.library.name not in family:
        return None, path
    # Beside a launcher that starts any library, only a file that one alone has can tell.
    is_told = len(family) == 1 and by_name(family[0]).is_part_of_library
    return launch.library or (Software(family[0], None) if is_told else None), None


def predict_ranks(
    launch: Launch, node: LaunchContext, files: Files, threads: int | None = None
) -> Prediction:
    """`threads`: how many each rank starts, whatever it links."""
    binding, launcher = predict_binding(launch, node), launcher_of(launch)
    share = binding.share
    grant = launcher.gpu_grant(node, share)
    of_job = job_gpus(node.machine, grant)
    listed = [at_launch(of_job, grant, at) for at in range(len(share.ranks))]
    by_rank = programs_by_rank(launcher, share, node, files, listed)
    parts = list(dict.fromkeys(by_rank))
    ranks = []
    interned = cache(lambda mask: mask)  # many ranks can have one wide mask
    sizes = cache(lambda part, mask: part.sizes(node.machine, mask, threads))
    for at, (number, given) in enumerate(zip(share.ranks, binding.masks, strict=True)):
        part = by_rank[at]
        mask = interned(repinned(given, part.prefix, at, node.machine))
        ranks.append(LocalRank(number, mask, sizes(part, mask)))
    library, foreign = _library(launch, parts[0])
    settings, own = parts[0].settings, mpi.library_of(library)
    may_call_init = parts[0].is_opaque or mpi.library_among(parts[0].libraries)
    if may_call_init and (masks := own.masks_after_init(settings, node.machine, len(ranks))):
        # Pools have taken their sizes by then.
        binding = binding._replace(masks=masks, why_bound=own.why_pinned(settings), only_sizes=None)
        ranks = [rank._replace(cpus=mask) for rank, mask in zip(ranks, masks, strict=True)]
    launch = replace(
        launch,
        library=library,
        settings=settings | launcher.rank_settings(share) | _unchanged(listed[0], parts[0].prefix),
        rank_program=frozenset(os.path.basename(part.name) for part in parts if part.script.name),
        hosts=share.job_hosts,
        ranks_per_host=len(ranks),
        leaves_node=share.job_hosts > 1 or share.host not in (node.host, "localhost"),
    )
    yields = binding.yields
    if yields is None and library:
        yields = own.is_set_to_yield(launch.settings)
    used = (binding.granted or node.inherited).union(*{rank.cpus for rank in ranks})
    gaps = {(gap.what, gap.cause): gap for part in parts for gap in part.gaps(threads)}
    gpus = _gpus_seen(launcher, node, grant, listed, by_rank)
    seen = Prediction(
        launch=launch,
        machine=replace(node.machine, allowed=used),
        binding=binding,
        ranks=ranks,
        yields=yields,
        knows_threads=bool(threads) or all(part.pools or not part.is_opaque for part in parts),
        foreign_library=foreign,
        gaps=[*gaps.values(), *([gpus] if isinstance(gpus, Gap) else [])],
        gpus=None if isinstance(gpus, Gap) else gpus,
        pinning_script=next((part.script.name for part in parts if part.script.pins), ""),
        sees_libraries=all(part.libraries for part in parts),
    )
    if len(parts) == 1 and (software := launcher_of_workers(parts[0].prefix.rest)):
        machine = replace(node.machine, gpus=of_job)
        inside = replace(node, machine=machine, env=parts[0].env_with(listed[0]))
        return _workers(seen, software, parts[0], inside, files, threads)
    return seen


def _workers(
    outer: Prediction,
    software: Software,
    part: Program,
    node: LaunchContext,
    files: Files,
    threads: int | None,
) -> Prediction:
    """For a line such as `srun torchrun`, where each of the outer launcher's ranks starts more."""
    if part.unknown:
        raise not_modelled(f"{software} behind a script that sets variables")
    words, share = part.prefix.rest, outer.binding.share
    place = (outer.launch.place or 0) + len(outer.launch.words) - len(words)
    launch = launch_of(words, software, node, place)
    if part.script.name:  # its words are not those of the line, so no fix can edit them
        launch = replace(launch, place=None)
    on_mask = cache(
        lambda cpus: predict_ranks(launch, replace(node, inherited=cpus), files, threads)
    )
    inner = on_mask(outer.ranks[0].cpus)
    each, meeting = len(inner.ranks), launcher_of(launch).rendezvous
    if meeting and not meeting.nodes <= share.job_ranks <= meeting.most_nodes:
        raise Unpredictable(
            f"{software} expects {wording.count(meeting.nodes, 'node')}, and the line starts it "
            f"{wording.count(share.job_ranks, 'time')}",
            f"Start it once on each node, and give their number with {meeting.nodes_option}.",
        )
    if each * len(outer.ranks) > MOST_RANKS_ON_A_NODE:
        raise not_modelled(f"more than {MOST_RANKS_ON_A_NODE} ranks on a node")
    ranks = [
        worker._replace(number=starter.number * each + worker.number)
        for starter in outer.ranks
        for worker in on_mask(starter.cpus).ranks
    ]
    share = share._replace(ranks=[rank.number for rank in ranks], job_ranks=share.job_ranks * each)
    around, gpus = replace(outer.launch, library=None), outer.gpus
    if gpus:  # the outer launcher grants them, and each worker sees those of its starter
        starters = zip(outer.ranks, gpus.by_rank, strict=True)
        by_rank = [own for starter, own in starters for _ in on_mask(starter.cpus).ranks]
        gpus = gpus._replace(by_rank=by_rank)
    return inner._replace(
        launch=replace(
            inner.launch,
            hosts=around.hosts,
            ranks_per_host=len(ranks),
            leaves_node=around.leaves_node,
            outer=around,
        ),
        machine=outer.machine,
        binding=outer.binding._replace(share=share, masks=[r.cpus for r in ranks], yields=None),
        ranks=ranks,
        gaps=outer.gaps + inner.gaps,
        gpus=gpus,
    )
