"""The requests that srun refuses, whether they come from its line or from its variables."""

from mpiwhy.cpulist import whole_number
from mpiwhy.errors import Refused
from mpiwhy.launchers.hosts import Share
from mpiwhy.launchers.srun.objections import is_understood
from mpiwhy.launchers.srun.request import Request
from mpiwhy.schedulers.slurm import SLURM
from mpiwhy.schedulers.tres import cpus_in_tres

_LEAVE_ONE = "Leave one of them out."


def _refuse_counts_of_cpus(request: Request) -> None:
    line, launcher, env = request.line, request.launcher, request.env
    counts = line.find("cpus-per-task")[-1:]
    if request.is_since(23, 11) or not request.is_in_job:
        counts += line.find("cpus-per-gpu")[-1:]
    counts += [o for o in line.find("tres-per-task")[-1:] if cpus_in_tres(o.value)]
    if len(counts) > 1:
        raise Refused(f"`{counts[0]}` and `{counts[1]}` exclude each other", _LEAVE_ONE)
    count = line.find("cpus-per-task") or "SRUN_CPUS_PER_TASK" in env
    if count and launcher.takes_one_count_only and not line.find("tres-per-task"):
        raise Refused("`--cpus-per-task` and SLURM_TRES_PER_TASK exclude each other", _LEAVE_ONE)
    cpus, tres = env.get("SLURM_CPUS_PER_TASK"), env.get("SLURM_TRES_PER_TASK", "")
    disagree = cpus and cpus_in_tres(tres) not in ("", cpus.strip())
    if disagree and launcher.release >= (23, 11) and not (counts or line.find("tres-per-task")):
        raise Refused(
            f"SLURM_CPUS_PER_TASK={cpus} disagrees with SLURM_TRES_PER_TASK={tres}",
            "Give srun --cpus-per-task, which overrides both.",
        )


def _refuse_rivals(request: Request) -> None:
    others = "gpus-per-task", "gpus-per-socket", "ntasks-per-node"
    pairs = [("ntasks-per-gpu", other) for other in others]
    if request.gpus_per_task:  # as sbatch passes it on from 23.11
        pairs.append(("ntasks-per-gpu", "tres-per-task"))
    has_own_count = request.is_in_job and request.line.find("gpus")
    if request.launcher.release >= (26, 5) and "gpu" in request.text("gres") and not has_own_count:
        pairs.append(("gres", "gpus-per-node"))
    for one, other in (map(request.source, pair) for pair in pairs):
        if one and other:
            raise Refused(f"{one} and {other} exclude each other", _LEAVE_ONE)
    threads = whole_number(request.text("threads-per-core")) or request.node_info[2]
    if request.is_since(23, 2) and threads and (request.tasks_per_core or 0) > threads:
        cause = f"{request.source('ntasks-per-core')} is more than the threads of a core"
        raise Refused(cause, "Ask for fewer tasks on a core, or for more of its threads.")


def _require_gpus(request: Request, share: Share) -> None:
    env, tasks, advice = request.env, len(share.ranks), "Ask for fewer GPUs."
    is_even = len(request.allocated) == 1 or "SLURM_GPUS" not in env
    on_node = whole_number(env.get("SLURM_GPUS_ON_NODE")) if is_even else None
    if on_node and request.gpus_per_node > on_node:
        cause = f"it asks for {request.gpus_per_node} GPUs on a node, and the job has {on_node}"
        raise Refused(cause, advice)
    in_all = request.gpus_of_job or (on_node or 0) * len(request.allocated)
    if request.is_in_job and 0 < in_all < request.gpus:
        raise Refused(f"it asks for {request.gpus} GPUs, and the job has {in_all}", advice)
    gpus = request.gpus or request.gpus_per_node * share.job_hosts
    per_gpu = request.count("ntasks-per-gpu")
    is_heeded = not request.is_in_job and (request.is_since(23, 2) or not request.overcommits)
    if gpus and per_gpu and share.job_ranks > gpus * per_gpu and is_heeded:
        cause = f"{share.job_ranks} tasks do not fit on {gpus} GPUs with {per_gpu} on each"
        raise Refused(cause, "Leave out --ntasks, or ask for more GPUs.")
    has = request.gpus_per_node or on_node
    if has and (needed := tasks * request.gpus_per_task) > has:
        cause = f"{tasks} tasks on a node need {needed} GPUs, and there are {has} for them"
        raise Refused(cause, "Ask for fewer tasks, or let them share the GPUs.")


def require_within_job(request: Request, share: Share) -> None:
    _require_gpus(request, share)
    threads, most = request.line.last_count("threads-per-core"), SLURM.threads_counted(request.env)
    if request.is_in_job and threads and most and threads > most:
        cause = f"it asks for {threads} threads of a core, and the job has {most}"
        raise Refused(cause, "Give the job that --threads-per-core too.")


def require_accepted(request: Request) -> None:
    for name in ("cpu-bind", "distribution", *["hint"] * any(request.hints)):
        if (source := request.source(name)) and not is_understood(name, request.text(name)):
            raise Refused(f"it does not understand {source[:80]}", "Correct it, or unset it.")
    _refuse_counts_of_cpus(request)
    _refuse_rivals(request)
