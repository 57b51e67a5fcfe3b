"""# ignored-setting

A variable or a file entry has no effect: this version ignores it, or it never reached the ranks.

## What

A parameter of Open MPI 4 under Open MPI 5 or the reverse, in the environment or in an
`mca-params.conf`; an entry of such a file that is written like a variable or in capitals; a line or
a value that Open MPI rejects, such as `True`, `"1"` or `1 # yes`; a switch that MPICH's default
device does not read; or a variable for threads or transports that was set where the job started
and that some ranks did not have.
Setting the names of both versions is not reported.

## Why

Open MPI 5 has a new launcher, which renamed the parameters for mapping and binding and passes over
the old ones in silence. Over ssh, Open MPI gives ranks on other nodes only its own variables, so
`OMP_NUM_THREADS` holds on the first node alone. This is a note: what it costs, if anything, is
measured by another rule.

## Example

    OMP_NUM_THREADS=1 mpirun -H node1,node2 ./app
    OMP_NUM_THREADS=1 mpirun -x OMP_NUM_THREADS -H node1,node2 ./app

## Fix safety

Safe: the fix does what the setting asked for.

## References

- https://docs.open-mpi.org/en/v5.0.x/mca.html
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from mpiwhy import wording
from mpiwhy.launchers.files import sources
from mpiwhy.launchers.files.checks import complaints_about
from mpiwhy.launchers.files.flaws import Reading
from mpiwhy.launchers.launch import Launch, Remedy
from mpiwhy.launchers.openmpi import ignored, parameter_file
from mpiwhy.launchers.rewrite import launcher_of
from mpiwhy.launchers.srun import launcher as slurm
from mpiwhy.model.run import Job, Rank, Run
from mpiwhy.rules.base import Rule
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.finding import Finding, Findings, Fix, locate
from mpiwhy.rules.fixes import Invocation, remedy_fixes
from mpiwhy.rules.predicted_node import PredictedNode

NAMED = 3


@dataclass
class _Lapse:
    setting: str
    reason: str
    variables: Mapping[str, str | None] = field(default_factory=dict)  # that do what was meant
    mend: str = ""  # for a line of a file, which no variable can stand in for
    ranks: list[Rank] | None = None  # if it is not all of them

    @property
    def name(self) -> str:
        return wording.shorten(self.setting.partition(" (")[0], 70)

    def __str__(self) -> str:
        return f"{self.setting}: {self.reason}."


def _fixes(run: Invocation, by_launch: Iterable[tuple[Launch, list[_Lapse]]]) -> list[Fix]:
    remedies = [
        (launch, Remedy(variables={k: v for lapse in lapses for k, v in lapse.variables.items()}))
        for launch, lapses in by_launch
        if lapses
    ]
    return remedy_fixes(run, remedies, "do what was meant")


def _parameter_files(run: Run, launch: Launch) -> dict[str, Reading]:
    if not (launch.launcher and launch.launcher.name == "openmpi"):
        return {}
    uses_prrte = launch.launcher.release >= (5,)
    tune_files = {name for _, name in sources.named_on_line(launch.words)} if uses_prrte else set()
    return {
        # A recording does not tell whether a file's last line was ended.
        file.name: parameter_file.read(file.text + "\n", uses_prrte and file.name not in tune_files)
        for file in run.files
        if file.role == sources.PARAMETERS
    }


def _ignored_by_version(run: Run, launch: Launch) -> Iterator[_Lapse]:
    readings, launcher = _parameter_files(run, launch), launcher_of(launch)
    for file, reading in readings.items():
        for each in complaints_about(file, reading):
            place = f"line {each.lines[0]} of {file}"
            yield _Lapse(place, f"it {each.flaw.cause}", mend=each.flaw.mend)
    entries = ignored.entries_in([(file, reading.text) for file, reading in readings.items()])
    variables = {**run.settings, **launch.settings}
    settings = {name: entry.value for name, entry in entries.items()} | variables
    for name, reason, instead in ignored.ignored_among(launch, settings):
        if name in variables:
            unset = {name: None} if name in run.settings or launcher.exports(name) else {}
            yield _Lapse(
                launcher.setting(name) or f"{name}={settings[name]}",
                reason,
                {**unset, **instead},
            )
        else:
            yield _Lapse(entries[name].place, reason, instead)
    for place, reason, instead in ignored.misspelt_among(entries, settings):
        yield _Lapse(place, reason, instead)


def _never_arrived(run: Run, job: Job) -> Iterator[_Lapse]:
    """What a script or a wrapper unsets is meant so; only the launcher's omissions count."""
    launcher = launcher_of(job.launch)
    local = next((rank.process.settings for rank in job.ranks if rank.node.is_launch_node), {})
    meant = run.settings | {
        name: value for name, value in local.items() if not launcher.exports(name)
    }
    for name in filter(ignored.is_meant_for_ranks, meant):
        ranks = [rank for rank in job.ranks if name not in rank.process.settings]
        is_remote = not any(rank.node.is_launch_node for rank in ranks)
        if (
            ranks
            and (is_remote or name in run.settings)
            and (reason := launcher.why_not_forwarded(is_remote))
        ):
            where = wording.hosts({rank.node.host for rank in ranks})
            yield _Lapse(
                f"{name}={meant[name]}",
                f"it never reached {where}, as {reason}",
                {name: meant[name]},
                ranks=ranks,
            )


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
    lapses = list({lapse.setting: lapse for _, found in by_launch for lapse in found}.values())
    if not lapses:
        return
    mends = [Fix(f"Mend {e.setting}. {e.mend.removesuffix('.')}") for e in lapses if e.mend]
    summary = f"{lapses[0].name} has no effect"
    if more := len(lapses) - 1:
        summary += f", as {'has' if more == 1 else 'have'} {more} more"
    yield Finding(
        severity="note",
        where=locate(
            rank for job in by_job for lapse in by_job[job] for rank in lapse.ranks or job.ranks
        ),
        summary=summary,
        evidence={"settings": [{"setting": e.setting, "reason": e.reason} for e in lapses]},
        observations=[str(lapse) for lapse in lapses[:NAMED]],
        fixes=[*_fixes(run, by_launch), *mends[:NAMED]] or [Fix("Remove it")],
    )


def _would_be_ignored(launch: Launch, defaults: Mapping[str, str]) -> Iterator[_Lapse]:
    entries = ignored.entries_in(list(defaults.items()))
    settings = {name: entry.value for name, entry in entries.items()} | dict(launch.settings)
    for name, reason, instead in ignored.ignored_among(launch, settings):
        if name in launch.settings:
            yield _Lapse(f"{name}={settings[name]}", reason, {**instead, name: None})
        else:
            yield _Lapse(entries[name].place, reason, instead)
    for place, reason, instead in ignored.misspelt_among(entries, settings):
        yield _Lapse(place, reason, instead)


def _would_not_arrive(launch: Launch, env: Mapping[str, str]) -> list[_Lapse]:
    launcher = launcher_of(launch)
    reason = launcher.why_not_forwarded(launch.leaves_node)
    if not reason or slurm.in_allocation(env) or "OMPI_MCA_mca_base_env_list" in launch.settings:
        return []
    passed = {"".join(option.values).partition("=")[0] for option in launcher.line.find("x")}
    return [
        _Lapse(f"{name}={value}", f"it would not reach other nodes, as {reason}", {name: value})
        for name, value in sorted(env.items())
        if ignored.is_meant_for_ranks(name)
        and name not in passed
        and not launcher.line.find("fwd-environment")
    ]


def predict(node: PredictedNode) -> Findings:
    if not node.site:
        return
    launch, site = node.launch, node.site
    lapses = [*_would_be_ignored(launch, site.defaults), *_would_not_arrive(launch, site.env)]
    if not lapses:
        return
    yield node.finding(
        node.ranks,
        summary=f"{lapses[0].name} would have no effect",
        why=" ".join(map(str, lapses)),
        fixes=_fixes(node, [(launch, lapses)]) or [Fix("Remove it")],
        is_problem=False,
    )


RULE = Rule(
    name="ignored-setting",
    page=__doc__,
    symptoms="no effect, environment variable, mca, export, omp_num_threads, upgrade",
    find=find,
    predict=predict,
)
