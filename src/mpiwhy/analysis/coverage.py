"""What was not seen. A job is called healthy only where this list is empty."""

import os

from mpiwhy import wording
from mpiwhy.analysis import missing
from mpiwhy.analysis.hangs import is_silent
from mpiwhy.analysis.job_ends import is_the_command, left_running
from mpiwhy.launchers.identity import identify
from mpiwhy.model.run import Job, Rank, Run
from mpiwhy.recording.records import Gap

LATE_S = 2.0
_NO_RANKS = Gap(
    "the ranks",
    "no process of the command started MPI or carried a rank variable with the probe loaded",
    "Put mpiwhy in front of the launcher. A statically linked program cannot load the probe: "
    "link it dynamically.",
)
_FAILED_EARLY = Gap(
    "the ranks",
    "the command failed before any rank was seen",
    "Its own message should say why.",
)
_STOPPED_EARLY = Gap("the ranks", "the command was stopped before any was seen", "Give it longer.")
_NOT_STARTED = Gap("the ranks", "the launcher had not started any", "See its own messages.")
_SUBMITTED = Gap(
    "the batch job",
    "sbatch only hands its script to Slurm",
    "Put mpiwhy inside the script, in front of the launcher: `mpiwhy srun ./app`.",
)
UNFINISHED = Gap(
    "the end of the run",
    "the command is still running, or mpiwhy was killed",
    "Report again when it has ended.",
)
_ATTACHED = Gap(
    "MPI calls, yields, phases, world sizes, the origin of threads, and other nodes",
    "the job was started without the probe, so only /proc on this node was read",
    "Start it with mpiwhy in front of the launcher.",
)


def _vanished(rank: Rank) -> bool:
    """It never reached exit, as in a crash, and its parent took its status before we could."""
    last = rank.outermost if rank.outermost.process.id == rank.latest.process.id else rank.latest
    status = last.status
    has_left_a_sign = "exited" in status.moments or status.exit_signal
    is_unknown = status.exit_status is None and not has_left_a_sign
    return bool(last.ended) and "finalize_left" in rank.moments and is_unknown


def _rank_gaps(run: Run, job: Job) -> list[tuple[list[int], str, str]]:
    unprobed = [rank for rank in job.ranks if rank.is_unprobed]
    program = os.path.basename(unprobed[0].status.unprobed_program or "") if unprobed else ""
    return [
        (
            [rank.number for rank in unprobed],
            f"{program} is linked statically or lost LD_PRELOAD, or `ulimit -f` is under 2 MB, "
            "so its CPU use was watched but not its MPI calls",
            "Link it dynamically, and keep LD_PRELOAD in any wrapper.",
        ),
        (
            [rank.number for rank in job.ranks if rank.status.threads_untracked],
            "more threads were alive at once than the probe can attribute",
            "Their CPU use is counted, but not what started them.",
        ),
        (
            [] if is_the_command(run, job) else [r.number for r in job.ranks if _vanished(r)],
            "the process ended after MPI_Finalize without calling exit, and its status was lost",
            "It probably died of a signal. See the launcher's messages and exit status.",
        ),
    ]


def _partly_seen(run: Run) -> list[Gap]:
    by_cause: dict[tuple[str, str], list[tuple[Job, list[int]]]] = {}
    for job in run.jobs:
        for ranks, cause, remedy in _rank_gaps(run, job):
            if ranks:
                by_cause.setdefault((cause, remedy), []).append((job, ranks))
    gaps = []
    for (cause, remedy), affected in by_cause.items():
        what = wording.numbered("rank", {rank for _, ranks in affected for rank in ranks})
        if len(run.jobs) > 1:
            what += " of " + wording.numbered("job", [job.number for job, _ in affected])
        gaps.append(Gap(what, cause, remedy))
    return gaps


def _abandoned(run: Run) -> list[Rank]:
    """Ranks of other nodes that were last seen alive."""
    nodes = [node for node in run.nodes if not node.is_launch_node]
    return [
        r for node in nodes for r in node.ranks if not r.ended and "finalize_left" not in r.moments
    ]


def fell_silent(run: Run) -> list[Gap]:
    if not (ranks := [rank for rank in _abandoned(run) if run.has_ended or is_silent(run, rank)]):
        return []
    seen_for = min(rank.seen_until - rank.started for rank in ranks)
    hosts = wording.hosts({rank.node.host for rank in ranks})
    return [
        Gap(
            f"{hosts} after {wording.duration(seen_for)}",
            "its agent was killed with the job, the node was lost, or its file is on its way",
            "What was seen until then is reported. On slow storage, report again later.",
        )
    ]


def _outlived_the_command(run: Run) -> list[Gap]:
    if not (jobs := left_running(run)):
        return []
    what = "the end of " + wording.numbered("job", [job.number for job in jobs])
    cause = "the command ended while its ranks still ran"
    return [Gap(what, cause, "Have the script `wait` for what it starts in the background.")]


def _came_late(run: Run) -> list[Gap]:
    """The probe's own counters survive, but they do not tell spinning from work or who else ran."""
    hosts = set()
    for node in run.nodes:
        if node.ranks:
            start, end = min(r.started for r in node.ranks), max(r.seen_until for r in node.ranks)
            unwatched_s = min(node.samples[0].at if node.samples else end, end) - start
            if unwatched_s > max(LATE_S, (end - start) / 2):
                hosts.add(node.host)
    cause = "the agent started so late that it missed most of the job"
    remedy = "Install mpiwhy on faster storage, or watch a longer job."
    return [Gap(f"the CPUs of {wording.hosts(hosts)}", cause, remedy)] if hosts else []


def _behind_the_launcher(run: Run) -> list[Gap]:
    """Profilers stand there, as in `mpirun -n 8 perf ./app`."""
    own = identify(run.settings, {})
    if not own or (own.size or 0) < 2 or any(job.launch.words for job in run.jobs):
        return []
    cause = (
        f"mpiwhy was itself started as rank {own.rank} of {own.size}, so they count as neighbours"
    )
    return [Gap("the other ranks", cause, "Put it in front of the launcher: mpiwhy mpirun ...")]


def may_still_arrive(run: Run) -> bool:
    """Agents on other nodes finish a moment after their ranks."""
    unclosed = any(not node.is_closed for node in run.nodes if not node.is_launch_node)
    return unclosed or ((run.exit_code == 0 or bool(run.jobs)) and missing.could_be_elsewhere(run))


def not_observed(run: Run) -> list[Gap]:
    gaps = list({(gap.what, gap.cause): gap for gap in run.gaps}.values())
    if run.is_attached:
        return [_ATTACHED, *gaps]
    if behind := _behind_the_launcher(run):
        return [*behind, *gaps]
    if not run.jobs and run.unstarted and len(run.unstarted) == len(run.unseen):
        return [*gaps, _NOT_STARTED]
    if not run.jobs and run.has_ended and run.exit_code != 0:
        return [*gaps, _STOPPED_EARLY if run.stop else _FAILED_EARLY]
    gaps += missing.gaps(run) + fell_silent(run) + _came_late(run) + _partly_seen(run)
    gaps += _outlived_the_command(run)
    is_elsewhere = any(gap.what.startswith("a launch ") for gap in run.gaps)
    if not run.jobs and not run.unseen and not is_elsewhere:
        is_sbatch = any(os.path.basename(word) == "sbatch" for word in run.command[:1])
        gaps.append(_SUBMITTED if is_sbatch else _NO_RANKS)
    if run.start and not run.has_ended:
        gaps.append(UNFINISHED)
    return gaps
