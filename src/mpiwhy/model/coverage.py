"""What was not seen. A job is called healthy only where this list is empty."""

import os

from mpiwhy import wording
from mpiwhy.model.run import Job, Run
from mpiwhy.recording.records import Gap

_NO_RANKS = Gap(
    "the ranks",
    "no process of the command started MPI or carried a rank variable with the probe loaded",
    "Put mpiwhy in front of the launcher. A statically linked program cannot load the probe: "
    "link it dynamically.",
)
_UNFINISHED = Gap(
    "the end of the run",
    "the command is still running, or mpiwhy was killed",
    "Report again when it has ended.",
)


def _gaps_of(job: Job) -> list[tuple[list[int], str, str]]:
    unprobed = [rank for rank in job.ranks if rank.status.unprobed_program and not rank.uses_mpi]
    overflowing = [rank.number for rank in job.ranks if rank.status.threads_untracked]
    missing = sorted(set(range(job.size or 0)) - {rank.number for rank in job.ranks})
    program = os.path.basename(unprobed[0].status.unprobed_program or "") if unprobed else ""
    return [
        (
            missing,
            "no record arrived",
            "Check that they started, are linked dynamically and keep LD_PRELOAD.",
        ),
        (
            [rank.number for rank in unprobed],
            f"{program} is linked statically or lost LD_PRELOAD, "
            "so its CPU use was watched but not its MPI calls",
            "Link it dynamically, and keep LD_PRELOAD in any wrapper.",
        ),
        (
            overflowing,
            "more threads were alive at once than the probe can attribute",
            "Their CPU use is counted, but not what started them.",
        ),
    ]


def not_observed(run: Run) -> list[Gap]:
    gaps = list(dict.fromkeys((gap.what, gap.cause, gap.remedy) for gap in run.gaps))
    by_cause: dict[tuple[str, str], list[tuple[Job, list[int]]]] = {}
    for job in run.jobs:
        for ranks, cause, remedy in _gaps_of(job):
            if ranks:
                by_cause.setdefault((cause, remedy), []).append((job, ranks))
    for (cause, remedy), affected in by_cause.items():
        what = wording.numbered("rank", {rank for _, ranks in affected for rank in ranks})
        if len(run.jobs) > 1:
            what += " of " + wording.numbered("job", [job.number for job, _ in affected])
        gaps.append((what, cause, remedy))
    found = [Gap(*gap) for gap in gaps]
    if not run.jobs:
        found.append(_NO_RANKS)
    if run.exit_code is None and run.signal is None:
        found.append(_UNFINISHED)
    return found
