"""Builds the model of a run from its recording."""

from mpiwhy.errors import UserError
from mpiwhy.launchers import programs
from mpiwhy.model.build.clocks import align_clocks
from mpiwhy.model.build.jobs import Caller, make_job
from mpiwhy.model.build.launches import group_parts
from mpiwhy.model.build.nodes import NodeBuilder, sightings
from mpiwhy.model.build.parts import LauncherProcess, parts_on
from mpiwhy.model.build.tests import name_jobs
from mpiwhy.model.run import Run, Unstarted
from mpiwhy.recording import records
from mpiwhy.recording.reader import Recording

_NO_LAUNCH_NODE = records.Gap(
    "the command and its end",
    "the file of the node where mpiwhy ran is missing or cut short",
    "Name its directory too: mpiwhy report DIR DIR...",
)
BRIEF_S = 0.2


def _started_nothing(launcher: LauncherProcess) -> bool:
    """Such as `mpirun --version`. A launch on other nodes can be as brief, but names a program."""
    is_brief = (launcher.ended or float("inf")) - launcher.started <= BRIEF_S
    return is_brief and programs.is_a_question(launcher.process.argv)


def _launchers(recording: Recording, seen: list[NodeBuilder]) -> list[LauncherProcess]:
    home = next((each for each in seen if each.node.is_launch_node), None)
    ancestors = {
        ancestor.id: ancestor
        for stream in recording.streams
        if stream.all(records.Run)
        for ancestor in stream.all(records.Ancestor)
    }
    return [
        LauncherProcess(a, home)
        for a in ancestors.values()
        if home and programs.is_launcher(a.executable)
    ]


def _wall_s(run: Run, start: records.Run | None, end: records.RunEnd | None) -> float:
    if start and end:
        return end.at - start.at
    times = [sample.at + node.shift for node in run.nodes for sample in node.samples[-1:]]
    starts = [start.at + node.shift for node in run.nodes if start and node.is_launch_node]
    starts = starts or [job.span[0] for job in run.jobs]
    return max(times + starts, default=0.0) - min(starts or times, default=0.0)


def _unstarted(launchers: list[LauncherProcess], caller: Caller) -> list[Unstarted]:
    found = []
    for launcher in launchers:
        sights = launcher.sighting.node.sights.get(launcher.process.id, [])
        if {sight.look.is_connected for sight in sights} - {None} == {False}:
            launch = caller.unseen_launch(launcher)
            found.append(Unstarted(launch, launcher.started, launcher.ended, sights))
    return found


def build_run(recording: Recording) -> Run:
    if not recording.streams:
        reasons = "".join(f" {gap.what}: {gap.cause}." for gap in recording.gaps[:3])
        raise UserError(
            f"Nothing in the recording can be read.{reasons}",
            "Name a directory that `mpiwhy run` wrote, or repeat the run.",
        )
    start = next(iter(recording.all(records.Run)), None)
    end = next(iter(recording.all(records.RunEnd)), None)
    command, settings = (start.argv, start.settings) if start else ([], {})
    seen = sightings(recording.streams)
    launchers = _launchers(recording, seen)
    for each in seen:
        if end and each.node.is_launch_node:  # the command ended before the agent looked
            each.gone = {process: min(at, end.at) for process, at in each.gone.items()}
            for observed in each.observed.values():
                observed.ended = observed.ended and min(observed.ended, end.at)
    nodes = [each.node for each in seen]
    groups, unused = group_parts([p for each in seen for p in parts_on(each, settings)], launchers)
    unused = [each for each in unused if not _started_nothing(each)]
    align_clocks(groups, nodes)
    told = recording.all(records.Program)
    versions = {program.path: program.version_text for program in told}
    caller = Caller(command, settings, versions, len(groups) + len(unused) <= 1)
    jobs = [make_job(group, caller) for group in groups]
    parents = {job.launcher_id: job for job in reversed(jobs)}
    for job in jobs:
        if job.launcher_id and job is not parents[job.launcher_id]:  # it was spawned
            job.started = job.ended = None
    jobs.sort(key=lambda job: job.span)
    for number, job in enumerate(jobs):
        job.number = number
    for stream in recording.streams:
        if stream.all(records.Run):
            name_jobs(jobs, stream)
    run = Run(
        command,
        settings,
        end.exit_code if end else None,
        end.signal if end else None,
        0.0,
        nodes,
        jobs,
        [(v, p.command) for p in told if (v := programs.parse_version(p.version_text))],
        recording.gaps + recording.all(records.Gap) + ([] if start else [_NO_LAUNCH_NODE]),
        start,
        [caller.unseen_launch(each) for each in unused]
        or ([] if jobs else caller.refused_launch()),
        recording.all(records.TextFile),
        bool(recording.gaps),
        next(reversed(recording.all(records.Log)), None),
        _unstarted(unused, caller),
        stop := next(iter(recording.all(records.Stop)), None),
    )
    # A command that mpiwhy had to stop was not ended by any signal that came before.
    if run.home and (interrupted_at := stop.at if stop else end and end.interrupted_at):
        run.interrupted_at = interrupted_at + run.home.shift
    run.wall_s = _wall_s(run, start, end)
    return run
