"""Everything that a report says. As JSON, this is the output of `--json`."""

from msgspec import Struct

from mpiwhy.model.build import build_run
from mpiwhy.model.coverage import not_observed
from mpiwhy.model.fences import Fence, count_fences
from mpiwhy.model.hand_offs import find_pair
from mpiwhy.model.phases import phases_s
from mpiwhy.model.run import Job, Run
from mpiwhy.recording.reader import Recording
from mpiwhy.recording.records import Gap
from mpiwhy.rules.alterations import Alteration, alterations
from mpiwhy.rules.catalogue import judge, unexplained
from mpiwhy.rules.finding import Finding, Group
from mpiwhy.rules.groups import present_groups
from mpiwhy.rules.scene import Scene
from mpiwhy.rules.suite import Suite, suite_of
from mpiwhy.runtimes.libraries import Software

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
    present: list[Group] = []  # where the ranks are, while the command runs
    changes: list[Alteration] = []  # by --cure and --idle
    suite: Suite | None = None
    gates: list[Gate] = []


def version_of(software: Software | None) -> Version | None:
    return Version(*software) if software else None


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 4)


def _fence(fence: Fence) -> FenceResult:
    times = _rounded(fence.shortest_s), _rounded(fence.longest_s)
    return FenceResult(fence.phase, fence.protocol, fence.caller, fence.collects, *times)


def _job(job: Job, scene: Scene) -> JobResult:
    fences, connections = count_fences(job), scene.connections[job]
    pairs = filter(None, (find_pair(rank, scene.window) for rank in job.ranks[:64]))
    round_trips_us = [pair.round_trip_us for pair in pairs]
    return JobResult(
        version_of(job.launch.launcher),
        version_of(job.launch.library),
        max(job.size or 0, len(job.ranks)),
        len(job.ranks),
        job.hosts,
        job.launch.words or None,
        {name: _rounded(seconds) for name, seconds in phases_s(job).items()},
        ByPhase(**fences) if fences else None,
        ByPhase(**connections) if connections else None,
        job.ranks_per_cpu > 1,
        _rounded(sum(round_trips_us) / len(round_trips_us)) if round_trips_us else None,
        [_fence(fence) for fence in scene.fences[job]],
        job.test,
        _rounded(max(0.0, job.span[0] - scene.run.started)),
        _rounded(job.span[1] - job.span[0]),
        sorted(other.number for other in scene.overlaps.company[job]),
    )


def diagnose(recording: Recording, directory: str | None) -> Result:
    return result_of(build_run(recording), directory)


def result_of(run: Run, directory: str | None) -> Result:
    scene = Scene(run)
    findings = judge(scene)
    return Result(
        FORMAT,
        run.command,
        (run.start and run.start.argv_started) or run.command,
        directory,
        run.exit_code,
        run.signal,
        round(run.wall_s, 4),
        not_observed(run) + unexplained(scene),
        [_job(job, scene) for job in run.jobs],
        findings,
        run.stop.reason if run.stop else None,
        [] if scene.hangs or (run.has_ended and not run.interrupted_at) else present_groups(run),
        alterations(run),
        suite_of(scene, findings),
    )
