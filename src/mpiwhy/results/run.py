"""Everything that a report says. As JSON, this is the output of `--json`."""

from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from mpiwhy import wording
from mpiwhy.analysis.coverage import not_observed
from mpiwhy.analysis.fences import Fence, count_fences
from mpiwhy.analysis.job_ends import is_the_command
from mpiwhy.analysis.phases import PHASES, phases_s
from mpiwhy.analysis.wakeups import find_pair
from mpiwhy.libraries.mpi import Software
from mpiwhy.model.build.run import build_run
from mpiwhy.model.run import Job, Run
from mpiwhy.recording.reader import Recording
from mpiwhy.recording.records import Gap
from mpiwhy.results.changes import Alteration, alterations
from mpiwhy.results.rank_states import present_groups
from mpiwhy.results.suite import Suite, suite_of
from mpiwhy.results.verdict import Verdict, verdict_from
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.finding import Finding, Group
from mpiwhy.rules.registry import judge, unexplained

FORMAT = 1


class Version(Struct):
    name: str
    version: str | None


class ByPhase(Struct):
    init: int | None = None
    run: int | None = None
    finalize: int | None = None


class FenceResult(Struct):
    phase: str
    protocol: str
    caller: str | None
    collects_data: bool
    shortest_s: float | None  # over the ranks: what the fence itself took
    longest_s: float | None  # with the wait for the last rank


class JobResult(Struct):
    launcher: Version | None
    library: Version | None
    ranks: int
    ranks_observed: int
    hosts: list[str]
    argv: list[str] | None
    phases_s: dict[str, float | None]
    fences: ByPhase | None = None
    connections: ByPhase | None = None
    oversubscribed: bool = False  # some node had more of its ranks than CPUs for them
    hand_off_us: float | None = None  # a round trip between a thread and its helper
    fence_times: list[FenceResult] = []
    test: str | None = None
    started_s: float | None = None  # after the command did
    wall_s: float | None = None
    overlaps: list[int] = []  # the jobs that shared a node with it meanwhile
    failure: str | None = None  # how its ranks ended, if not well
    has_failed: bool = False  # and that was worse than a forgotten MPI_Finalize


class Gate(Struct):
    what: str
    limit: float | str | None
    value: float | str | None  # None if it was not observed
    passed: bool
    why: str
    jobs: list[int] = []  # the offenders


class Result(Struct):
    format: int
    command: list[str]
    command_started: list[str]
    recording: str | None
    exit_code: int | None
    signal: int | None
    wall_s: float
    not_observed: list[Gap]
    jobs: list[JobResult]
    findings: list[Finding]
    stopped: str | None = None  # why mpiwhy stopped the command: "timeout" or "hang"
    present: list[Group] = []  # where the ranks are, or were when it was cut short
    changes: list[Alteration] = []  # by --cure and --idle
    suite: Suite | None = None
    gates: list[Gate] = []
    verdict: Verdict = "unknown"
    failure: str | None = None  # why the verdict is "failed", worded to follow "the run"
    interrupted_s: float | None = None  # when it was stopped, or sent a signal that ends jobs


def failed_launches(result: Result) -> list[int]:
    """A test's launch is left for its driver to judge, since it may be a test of a failure."""
    return [number for number, job in enumerate(result.jobs) if job.has_failed and not job.test]


def version_of(software: Software | None) -> Version | None:
    return Version(*software) if software else None


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 4)


def _fence(fence: Fence) -> FenceResult:
    times = _rounded(fence.shortest_s), _rounded(fence.longest_s)
    return FenceResult(fence.phase, fence.protocol, fence.caller, fence.collects, *times)


def _hand_off_us(job: Job, scene: RuleContext) -> float | None:
    pairs = filter(None, (find_pair(rank, scene.window) for rank in job.ranks[:64]))
    round_trips_us = [pair.round_trip_us for pair in pairs]
    return _rounded(sum(round_trips_us) / len(round_trips_us)) if round_trips_us else None


def _bare_job(job: Job) -> JobResult:
    """What takes no analysis."""
    return JobResult(
        launcher=version_of(job.launch.launcher),
        library=version_of(job.launch.library),
        ranks=max(job.size or 0, len(job.ranks)),
        ranks_observed=len(job.ranks),
        hosts=job.hosts,
        argv=job.launch.words or None,
        phases_s=dict.fromkeys(PHASES),
        test=job.test,
    )


def _job(job: Job, scene: RuleContext) -> JobResult:
    fences, connections = count_fences(job), scene.connections[job]
    return replace(
        _bare_job(job),
        phases_s={name: _rounded(seconds) for name, seconds in phases_s(job).items()},
        fences=ByPhase(**fences) if fences else None,
        connections=ByPhase(**connections) if connections else None,
        oversubscribed=job.ranks_per_cpu > 1,
        hand_off_us=scene.attempt("hand-offs", partial(_hand_off_us, job, scene), None),
        fence_times=[_fence(fence) for fence in scene.fences[job]],
        started_s=_rounded(max(0.0, job.span[0] - scene.run.started)),
        wall_s=_rounded(job.span[1] - job.span[0]),
        overlaps=sorted(other.number for other in scene.overlaps.company[job]),
    )


def _jobs(scene: RuleContext) -> list[JobResult]:
    jobs = []
    for job in scene.run.jobs:
        told = scene.attempt("the figures of a job", partial(_job, job, scene), _bare_job(job))
        if end := scene.bad_ends.get(job):
            told.failure, told.has_failed = end.text, end.is_a_failure
        jobs.append(told)
    return jobs


def _failure(scene: RuleContext) -> str | None:
    run = scene.run
    if run.stop:
        return "hung, and was stopped" if run.stop.reason == "hang" else "was stopped by --timeout"
    if run.signal is not None:
        return f"was killed by {wording.signal_name(run.signal)}"
    if run.interrupted_at:
        return "was interrupted by a signal"
    if run.exit_code:
        return f"exited with status {run.exit_code}"
    # MPICH 4.0's launcher exits with 0 after SIGTERM, and any does after MPI_Abort with 0.
    for job, end in scene.bad_ends.items() if run.has_ended else ():
        if end.is_a_failure and end.was_cut_short and is_the_command(run, job):
            return f"exited with 0, but {end.text}"
    return None


def diagnose(recording: Recording, directory: str | None) -> Result:
    return result_of(build_run(recording), directory)


def result_of(run: Run, directory: str | None) -> Result:
    scene = RuleContext(run)
    findings, jobs = judge(scene), _jobs(scene)
    present: list[Group] = scene.attempt("where the ranks were", lambda: present_groups(scene), [])
    changes: list[Alteration] = scene.attempt(
        "what was changed while it ran", lambda: alterations(run), []
    )
    suite = scene.attempt("the suite as a whole", lambda: suite_of(scene, findings), None)
    gaps: list[Gap] = scene.attempt(
        "which ranks and nodes were seen", lambda: not_observed(run), []
    )
    gaps += scene.attempt("why the ranks queued", lambda: unexplained(scene), [])
    failure = _failure(scene)
    gaps = [*scene.lost.values(), *gaps]
    has_ended_well = run.exit_code == 0 and bool(jobs) and not scene.bad_ends
    return Result(
        format=FORMAT,
        command=run.command,
        command_started=(run.start and run.start.argv_started) or run.command,
        recording=directory,
        exit_code=run.exit_code,
        signal=run.signal,
        wall_s=round(run.wall_s, 4),
        not_observed=gaps,
        jobs=jobs,
        findings=findings,
        stopped=run.stop.reason if run.stop else None,
        present=present,
        changes=changes,
        suite=suite,
        verdict=verdict_from(
            findings, gaps, has_failed=bool(failure), has_ended_well=has_ended_well
        ),
        failure=failure,
        interrupted_s=_rounded(run.interrupted_at - run.started) if run.interrupted_at else None,
    )
