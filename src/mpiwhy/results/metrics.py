"""What can be compared of a run. It is small, so that many runs can be held at once."""

import os
from collections import Counter
from dataclasses import dataclass

from mpiwhy import wording
from mpiwhy.analysis.phases import PHASES
from mpiwhy.launchers.bookkeeping import without_bookkeeping
from mpiwhy.launchers.files import sources
from mpiwhy.libraries import thread_pools
from mpiwhy.model.masks import mask_of
from mpiwhy.model.run import Job, Rank, Run
from mpiwhy.results.run import ByPhase, JobResult, Result, failed_launches
from mpiwhy.results.verdict import Verdict
from mpiwhy.rules.finding import Finding

Value = int | str | None  # None was not observed
SUCCESS = "exit 0"
WALL = "wall_s"
TIMES = (WALL, *(f"phases_s.{phase}" for phase in PHASES))
SETTINGS = "settings."
UNSET = "unset"
SHORTEST_FOR_A_RATE_S = 0.1
# Whether the agent sees these depends on when it looks.
_FLEETING = (thread_pools.UNKNOWN, thread_pools.CHILDREN, thread_pools.DAEMON)


@dataclass(frozen=True)
class JobTraits:
    test: str | None
    line: str
    program: tuple[str, ...]  # a base name and the arguments
    values: dict[str, Value]  # by metric

    @property
    def name(self) -> str:
        return self.test or self.line or " ".join(self.program)

    def value(self, metric: str) -> Value:
        return self.values.get(metric, UNSET if metric.startswith(SETTINGS) else None)


@dataclass(frozen=True)
class Traits:
    command: list[str]
    recording: str | None
    ending: str | None
    stopped: str | None  # "timeout" or "hang"
    jobs: list[JobTraits]
    findings: dict[str, Finding]  # the gravest of each rule
    gaps: list[str]  # what was not observed
    times: dict[str, float | None]  # phases are summed over the jobs
    yields_per_s: float | None = None  # of a rank's main thread, between Init and Finalize
    verdict: Verdict = "unknown"

    @property
    def has_failed(self) -> bool:
        return self.ending != SUCCESS

    @property
    def has_exited(self) -> bool:
        """By itself, with any status."""
        return (self.ending or "").startswith("exit ")

    @property
    def was_seen_whole(self) -> bool:
        """Only then does the lack of a finding mean anything."""
        return bool(self.jobs) and not self.gaps


def whole_count(job: JobResult, kind: str, phase: str) -> int | None:
    """Of its fences or connections. The count of a phase that never ended is only a part."""
    has_ended = job.phases_s["init" if phase == "init" else "finalize"] is not None
    counts = job.fences if kind == "fences" else job.connections
    return getattr(counts, phase) if counts and has_ended else None


def _by_phase(kind: str, job: JobResult) -> dict[str, Value]:
    return {f"{kind}.{phase}": whole_count(job, kind, phase) for phase in ByPhase.__struct_fields__}


def _yielding(job: Job) -> str | None:
    ranks = [rank for rank in job.ranks if "init_left" in rank.moments]
    if not ranks or not job.is_whole:
        return None
    yielding = sum(rank.yields_when_idle for rank in ranks)
    return "yes" if yielding == len(ranks) else "some" if yielding else "no"


def _mask(rank: Rank) -> str:
    return next((mask_of(rank, t) for t in rank.threads if t.main), "") or rank.process.cpus


def _masks(job: Job) -> str:
    masks = Counter(map(_mask, job.ranks))
    return ", ".join(f"{ranks} on [{mask}]" for mask, ranks in masks.items())


def _threads(job: Job) -> dict[str, Value]:
    """Of the rank that has the most."""
    if not job.is_whole or not all(rank.process.probed and rank.threads for rank in job.ranks):
        return {"threads": None, "thread_pools": None}
    by_rank = ([t.pool.name for t in r.threads if t.pool not in _FLEETING] for r in job.ranks)
    names = max(by_rank, key=len)
    by_pool = ", ".join(f"{n} of {pool}" for pool, n in sorted(Counter(names).items()))
    return {"threads": len(names), "thread_pools": by_pool}


def _file_entries(run: Run) -> dict[str, str]:
    """Of two files that name a parameter, the first counts."""
    texts = [file.text for file in reversed(run.files) if file.role == sources.PARAMETERS]
    return {f"file:{name}": value for text in texts for _, name, value in sources.parameters(text)}


def _job(job: Job, told: JobResult, file_entries: dict[str, str]) -> JobTraits:
    launch, (program, *arguments) = job.launch, job.ranks[0].process.argv or [""]
    settings = without_bookkeeping(launch.settings) | file_entries
    values: dict[str, Value] = {
        "library": str(launch.library) if launch.library else None,
        "launcher": str(launch.launcher) if launch.launcher else None,
        "ranks": told.ranks,
        "nodes": len(told.hosts) if told.ranks_observed == told.ranks else None,
        **_by_phase("fences", told),
        **_by_phase("connections", told),
        "yielding": _yielding(job),
        "cpus": len(job.ranks[0].allowed_cpus),
        "oversubscribed": "yes" if told.oversubscribed else "no",
        "masks": _masks(job) if told.ranks_observed == told.ranks else None,
        **_threads(job),
        **{SETTINGS + name: settings[name] for name in sorted(settings)},
    }
    line = wording.shell_line(launch.words)
    return JobTraits(job.test, line, (os.path.basename(program), *arguments), values)


def _ending(result: Result) -> str | None:
    if result.stopped:
        return "hung" if result.stopped == "hang" else "stopped at its time limit"
    if result.signal is not None:
        return f"killed by {wording.signal_name(result.signal)}"
    if result.exit_code is None:
        return None
    if result.interrupted_s is not None:
        return "interrupted"
    if result.exit_code == 0 and (result.failure or failed_launches(result)):
        return "exit 0, but a launch failed"
    return f"exit {result.exit_code}"


def _total_s(result: Result, phase: str) -> float | None:
    # A suite's launches without MPI have no Init, but in a run cut short a gap is a gap.
    known = [seconds for job in result.jobs if (seconds := job.phases_s[phase]) is not None]
    is_cut = result.interrupted_s is not None
    is_partial = is_cut and (len(known) < len(result.jobs) or phase in PHASES[2:])
    return round(sum(known), 4) if known and not is_partial else None


def _yields_per_s(run: Run) -> float | None:
    """This shows a program's own yields too, of which its library's switch says nothing."""
    yields, seconds = 0, 0.0
    for rank in (rank for job in run.jobs for rank in job.ranks if "init_left" in rank.moments):
        start = rank.moments["init_left"]
        end = rank.moments.get("finalize_entered", rank.seen_until)
        for thread in [thread for thread in rank.threads if thread.main][:1]:
            yields += thread.at(end).yields - thread.at(start).yields
            seconds += end - start
    return yields / seconds if seconds > SHORTEST_FOR_A_RATE_S else None


def traits_of(run: Run, result: Result) -> Traits:
    entries = _file_entries(run)
    gravest = {finding.rule: finding for finding in reversed(result.findings)}
    return Traits(
        result.command,
        result.recording,
        _ending(result),
        result.stopped,
        [_job(job, told, entries) for job, told in zip(run.jobs, result.jobs, strict=True)],
        {finding.rule: gravest[finding.rule] for finding in result.findings},
        [f"{gap.what}: {gap.cause}" for gap in result.not_observed],
        {WALL: result.wall_s} | {f"phases_s.{p}": _total_s(result, p) for p in PHASES},
        _yields_per_s(run),
        result.verdict,
    )
