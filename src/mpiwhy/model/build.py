"""Builds the model of a run from its recording."""

from mpiwhy.errors import UserError
from mpiwhy.model.jobs import Part, make_job, parts_on
from mpiwhy.model.processes import observed_processes
from mpiwhy.model.run import Node, Run
from mpiwhy.numberlist import parse_cpus
from mpiwhy.recording import records
from mpiwhy.recording.reader import Recording, Stream
from mpiwhy.runtimes import programs
from mpiwhy.runtimes.libraries import Software


def _node(stream: Stream) -> Node:
    head = stream.all(records.Node)[0]
    return Node(
        head.host,
        head.wall_clock - head.at,
        parse_cpus(head.cpus),
        head.topology,
        stream.all(records.Sample),
        stream.all(records.Neighbours),
    )


def build_run(recording: Recording) -> Run:
    launch_stream = next((each for each in recording.streams if each.all(records.Run)), None)
    if not launch_stream:
        reasons = "".join(f" {gap.what}: {gap.cause}." for gap in recording.gaps[:3])
        raise UserError(
            f"The recording does not say what was run.{reasons}",
            "Name the directory that `mpiwhy run` wrote, with the file of the launch node in it.",
        )
    start = launch_stream.all(records.Run)[0]
    end = next(iter(launch_stream.all(records.RunEnd)), None)
    nodes: list[Node] = []
    parts: list[Part] = []
    for stream in recording.streams:
        nodes.append(_node(stream))
        gone = {each.id: each.at for each in stream.all(records.Gone)}
        if end and stream is launch_stream:  # its status was collected before the agent looked
            gone = {process: min(at, end.at) for process, at in gone.items()}
        parts += parts_on(nodes[-1], observed_processes(stream), start.settings, gone)
    told = [program for stream in recording.streams for program in stream.all(records.Program)]
    versions = {program.path: program.version_text for program in told}
    jobs = [make_job([part], start.argv, len(parts) == 1, versions) for part in parts]
    jobs.sort(key=lambda job: job.span)
    for number, job in enumerate(jobs):
        job.number = number
    last_seen = max((each.at for each in launch_stream.all(records.Sample)), default=start.at)
    return Run(
        start.argv,
        start.settings,
        end.exit_code if end else None,
        end.signal if end else None,
        (end.at if end else last_seen) - start.at,
        nodes,
        jobs,
        [(Software(*v), p.command) for p in told if (v := programs.parse_version(p.version_text))],
        recording.gaps + [gap for stream in recording.streams for gap in stream.all(records.Gap)],
    )
