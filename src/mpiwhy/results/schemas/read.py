"""What `mpiwhy read` says of a file. As JSON, this is the output of its `--json`."""

from msgspec import Struct

from mpiwhy.analysis.phases import PHASES
from mpiwhy.libraries.messages import recognise
from mpiwhy.logs.files import LogFile
from mpiwhy.logs.timehist import MOST_THREADS, Trace
from mpiwhy.recording.records import Gap, Log, Message
from mpiwhy.results.run import FORMAT, Gate
from mpiwhy.results.verdict import Verdict, verdict_from
from mpiwhy.rules.cpu import helper_thread_drift
from mpiwhy.rules.environment import log_flood
from mpiwhy.rules.environment.log_flood import floods_in
from mpiwhy.rules.finding import Finding, Where
from mpiwhy.rules.traced_drift import FEWEST_TURNS_IN_AN_EXCERPT, drift_in


class UnobservedJob(Struct, kw_only=True):
    """The job that wrote the file, so that a finding's `where` has one to point to."""

    launcher: None = None
    library: None = None
    ranks: None = None
    hosts: list[str]
    phases_s: dict[str, None]
    fences: None = None
    connections: None = None


class ExplainedMessage(Message):
    explanation: str | None = None


class ThreadResult(Struct):
    name: str
    tid: int
    pid: int
    cpus: list[int]
    migrations: int
    slices: int
    run_s: float


class Reading(Struct, kw_only=True):
    format: int = FORMAT
    verdict: Verdict  # never "healthy", since a file does not show all of a job
    failure: str | None = None  # worded to follow "the job"
    failure_line: str | None = None  # that shows it
    exit_code: None = None
    signal: None = None
    wall_s: None = None
    kind: str
    lines: int  # of a trace, its rows
    size: int | None = None
    traced_s: float | None = None
    not_observed: list[Gap]
    jobs: list[UnobservedJob]
    findings: list[Finding]
    messages: list[ExplainedMessage] | None = None
    threads: list[ThreadResult] | None = None
    gates: list[Gate] = []

    @property
    def rules(self) -> list[str]:
        """Those that this kind of file can raise."""
        return [log_flood.NAME if self.threads is None else helper_thread_drift.NAME]


def _jobs(hosts: set[str]) -> list[UnobservedJob]:
    return [UnobservedJob(hosts=sorted(hosts), phases_s=dict.fromkeys(PHASES))]


def _explained(message: Message) -> ExplainedMessage:
    known = recognise(message.example)
    meaning = known.meaning if known else None
    return ExplainedMessage(message.example, message.count, message.by_rank, message.hosts, meaning)


def reading_of_log(log: Log) -> Reading:
    findings = floods_in(log, None, lambda message: [Where(0, message.hosts, [*message.by_rank])])
    unlabelled = Gap(
        "which ranks wrote it",
        "the lines carry no rank",
        "Label them: `srun -l`, Open MPI's `--tag-output` or Hydra's `-prepend-rank`.",
    )
    shown = log.failure if isinstance(log, LogFile) else None
    return Reading(
        verdict=verdict_from(findings, [], has_failed=bool(shown), has_ended_well=False),
        failure=shown.failure if shown else None,
        failure_line=shown.text if shown else None,
        kind="log",
        lines=log.lines,
        size=log.size,
        not_observed=[unlabelled for finding in findings if not finding.where[0].ranks],
        jobs=_jobs({host for message in log.messages for host in message.hosts}),
        findings=findings,
        messages=[*map(_explained, log.messages)],
    )


def _gaps(trace: Trace) -> list[Gap]:
    gaps = []
    if trace.rows_left_out:
        cause = f"only the first {MOST_THREADS:,} threads are followed"
        gaps.append(Gap(f"{trace.rows_left_out:,} rows", cause, "Select some with perf's `--pid`."))
    if trace.rows <= FEWEST_TURNS_IN_AN_EXCERPT:
        gaps.append(Gap("hand-offs", "the excerpt is too short to judge", "Paste more rows."))
    elif all(thread.tid == thread.pid for thread in trace.threads.values()):
        remedy = "Keep the rows of the form name[tid/pid]."
        gaps.append(Gap("hand-offs", "no process shows a second thread", remedy))
    return gaps


def reading_of_trace(trace: Trace) -> Reading:
    threads = [
        ThreadResult(
            each.name,
            each.tid,
            each.pid,
            sorted(each.slices_by_cpu),
            each.migrations,
            each.slices_by_cpu.total(),
            round(each.run_s, 6),
        )
        for each in trace.threads.values()
    ]
    findings = drift_in(trace)
    return Reading(
        verdict=verdict_from(findings, [], has_failed=False, has_ended_well=False),
        kind="timehist",
        lines=trace.rows,
        traced_s=round(trace.seconds, 6),
        not_observed=_gaps(trace),
        jobs=_jobs(set()),
        findings=findings,
        threads=sorted(threads, key=lambda thread: -thread.slices),
    )
