"""# ignored-setting

A setting has no effect: this version of MPI ignores it, or it never reached the ranks.

## What

- A parameter of Open MPI 4 under Open MPI 5 or the reverse, as a variable or in an
  `mca-params.conf` file. Setting the names of both versions is not reported.
- An entry of such a file that is written like a variable, or in capitals.
- A line or a value that Open MPI rejects, such as `True`, `"1"` or `1 # yes`.
- A misspelt variable for threads, such as `OMP_NUM_THREAD`.
- A variable that the usual build of MPICH does not read.
- A variable for threads or the network that was set where the job started, but not in some ranks.

## Why

Open MPI 5 renamed the parameters that place and bind ranks, and silently ignores the old names.
Over ssh, Open MPI passes only its own variables to other nodes, so `OMP_NUM_THREADS` holds on the
first node alone. This is a note: if it costs time, another rule measures that.

## Example

    OMP_NUM_THREADS=1 mpirun -H node1,node2 ./app                      # lost on node2
    OMP_NUM_THREADS=1 mpirun -x OMP_NUM_THREADS -H node1,node2 ./app   # fixed

## Fix safety

Safe: the fix does what the setting asked for.

## References

- https://docs.open-mpi.org/en/v5.0.x/mca.html
"""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from mpiwhy import wording
from mpiwhy.launchers import ignored
from mpiwhy.launchers.files.checks import complaints_about
from mpiwhy.launchers.launch import Launch, Remedy
from mpiwhy.launchers.registry import launcher_of
from mpiwhy.model.run import Job, Rank, Run
from mpiwhy.rules.base import Rule
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.finding import Finding, Findings, Fix, locate
from mpiwhy.rules.fixes import Invocation, parameter_texts, remedy_fixes
from mpiwhy.rules.predicted_node import PredictedNode

NAMED = 3


class _Setting(Struct):
    """One that has no effect."""

    text: str  # as the user wrote it, or its place in a file
    reason: str
    variables: Mapping[str, str | None] = {}  # that do what was meant
    mend: str = ""  # for a line of a file, which no variable can stand in for
    ranks: list[Rank] | None = None  # if it is not all of them

    @property
    def name(self) -> str:
        return wording.shorten(self.text.partition(" (")[0], 70)

    def __str__(self) -> str:
        return f"{self.text}: {self.reason}."


def _fixes(run: Invocation, by_launch: Iterable[tuple[Launch, list[_Setting]]]) -> list[Fix]:
    remedies = [
        (launch, Remedy(variables={k: v for each in unheeded for k, v in each.variables.items()}))
        for launch, unheeded in by_launch
        if unheeded
    ]
    return remedy_fixes(run, remedies, "correct the setting")


def _ignored_by_version(run: Run, launch: Launch) -> Iterator[_Setting]:
    launcher, variables = launcher_of(launch), {**run.settings, **launch.settings}
    readings = launcher.read_parameter_files(parameter_texts(run))
    for file, reading in readings.items():
        for each in complaints_about(file, reading):
            place = f"line {each.lines[0]} of {file}"
            yield _Setting(place, f"it {each.flaw.cause}", mend=each.flaw.mend)
    texts = {file: reading.text for file, reading in readings.items()}
    for name, reason, instead in ignored.ignored_settings(launch, variables, texts):
        if name in variables:
            unset = {name: None} if name in run.settings or launcher.exports(name) else {}
            setting = launcher.setting(name) or f"{name}={variables[name]}"
            yield _Setting(setting, reason, {**unset, **instead})
        else:
            yield _Setting(name, reason, instead)


def _never_arrived(run: Run, job: Job) -> Iterator[_Setting]:
    """What a script or a wrapper unsets is meant so; only the launcher's omissions count."""
    launcher = launcher_of(job.launch)
    local = next((rank.process.settings for rank in job.ranks if rank.node.is_launch_node), {})
    inherited = {name: value for name, value in local.items() if not launcher.exports(name)}
    meant = run.settings | inherited
    for name in filter(ignored.is_meant_for_ranks, meant):
        ranks = [rank for rank in job.ranks if name not in rank.process.settings]
        is_remote = not any(rank.node.is_launch_node for rank in ranks)
        is_missed = ranks and (is_remote or name in run.settings)
        if is_missed and (cause := launcher.why_not_forwarded(is_remote)):
            hosts = wording.hosts({rank.node.host for rank in ranks})
            reason = f"it never reached {hosts}, as {cause}"
            yield _Setting(f"{name}={meant[name]}", reason, {name: meant[name]}, ranks=ranks)


def find(context: RuleContext) -> Findings:
    run = context.run
    if run.is_attached:
        return
    by_job = {
        job: [*_ignored_by_version(run, job.launch), *_never_arrived(run, job)] for job in run.jobs
    }
    by_launch = [(job.launch, found) for job, found in by_job.items()]
    # An ignored setting can be why a launch was refused.
    by_launch += [(launch, list(_ignored_by_version(run, launch))) for launch in run.unseen]
    unheeded = list({each.text: each for _, found in by_launch for each in found}.values())
    if not unheeded:
        return
    mends = [Fix(f"Correct {e.text}. {e.mend.removesuffix('.')}") for e in unheeded if e.mend]
    summary = f"{unheeded[0].name} has no effect"
    if more := len(unheeded) - 1:
        summary += f", and neither {'does' if more == 1 else 'do'} {more} more"
    yield Finding(
        severity="note",
        where=locate(
            rank for job in by_job for each in by_job[job] for rank in each.ranks or job.ranks
        ),
        summary=summary,
        evidence={"settings": [{"setting": e.text, "reason": e.reason} for e in unheeded]},
        observations=[str(each) for each in unheeded[:NAMED]],
        fixes=[*_fixes(run, by_launch), *mends[:NAMED]] or [Fix("Remove the setting")],
    )


def predict(node: PredictedNode) -> Findings:
    if not node.site:
        return
    launch, site = node.launch, node.site
    unheeded = []
    for name, reason, instead in ignored.ignored_settings(launch, launch.settings, site.defaults):
        if name in launch.settings:
            variables = {**instead, name: instead.get(name)}
            unheeded.append(_Setting(f"{name}={launch.settings[name]}", reason, variables))
        else:
            unheeded.append(_Setting(name, reason, instead))
    for name, reason, instead in ignored.left_behind(launch, site.env):
        unheeded.append(_Setting(f"{name}={site.env[name]}", reason, instead))
    if not unheeded:
        return
    yield node.finding(
        node.ranks,
        summary=f"{unheeded[0].name} would have no effect",
        why=" ".join(map(str, unheeded)),
        fixes=_fixes(node, [(launch, unheeded)]) or [Fix("Remove the setting")],
        is_problem=False,
    )


RULE = Rule(
    page=__doc__,
    symptoms="no effect, environment variable, mca, export, omp_num_threads, upgrade",
    find=find,
    predict=predict,
)
