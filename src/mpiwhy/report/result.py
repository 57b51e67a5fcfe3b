"""Everything that a report says. As JSON, this is the output of `--json`."""

from msgspec import Struct

from mpiwhy.model.build import build_run
from mpiwhy.model.coverage import not_observed
from mpiwhy.model.phases import phases_s
from mpiwhy.model.run import Job, Run
from mpiwhy.recording.reader import Recording
from mpiwhy.recording.records import Gap
from mpiwhy.rules.catalogue import judge, unexplained
from mpiwhy.rules.finding import Finding
from mpiwhy.rules.scene import Scene
from mpiwhy.runtimes.libraries import Software

FORMAT = 1


class Version(Struct):
    name: str
    version: str | None


class ByPhase(Struct):
    init: int | None = None
    run: int | None = None
    finalize: int | None = None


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


def _version(software: Software | None) -> Version | None:
    return Version(*software) if software else None


def _job(job: Job) -> JobResult:
    return JobResult(
        _version(job.launch.launcher),
        _version(job.launch.library),
        max(job.size or 0, len(job.ranks)),
        len(job.ranks),
        job.hosts,
        job.launch.words or None,
        {name: s if s is None else round(s, 4) for name, s in phases_s(job).items()},
    )


def diagnose(recording: Recording, directory: str | None) -> Result:
    return result_of(build_run(recording), directory)


def result_of(run: Run, directory: str | None) -> Result:
    scene = Scene(run)
    return Result(
        FORMAT,
        run.command,
        (run.start and run.start.argv_started) or run.command,
        directory,
        run.exit_code,
        run.signal,
        round(run.wall_s, 4),
        not_observed(run) + unexplained(scene),
        [_job(job) for job in run.jobs],
        judge(scene),
    )
