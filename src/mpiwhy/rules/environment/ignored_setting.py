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

from collections.abc import Iterator
from dataclasses import dataclass, field

from mpiwhy import wording
from mpiwhy.launchers.files import sources
from mpiwhy.launchers.files.checks import complaints_about
from mpiwhy.launchers.files.flaws import Reading
from mpiwhy.launchers.launch import Launch, Remedy
from mpiwhy.launchers.openmpi import ignored, parameter_file
from mpiwhy.launchers.rewrite import launcher_of, spell
from mpiwhy.model.run import Job, Rank, Run
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.finding import Finding, Fix, locate
from mpiwhy.rules.fixes import fix_from

NAME = "ignored-setting"
NAMED = 3


@dataclass
class _Lapse:
    setting: str
    reason: str
    ranks: list[Rank]
    variables: dict[str, str | None] = field(default_factory=dict)
    mend: str = ""  # for a line of a file, which no variable can stand in for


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


def _ignored_by_version(run: Run, launch: Launch, ranks: list[Rank]) -> Iterator[_Lapse]:
    readings, launcher = _parameter_files(run, launch), launcher_of(launch)
    for file, reading in readings.items():
        for each in complaints_about(file, reading):
            place = f"line {each.lines[0]} of {file}"
            yield _Lapse(place, f"it {each.flaw.cause}", ranks, mend=each.flaw.mend)
    entries = ignored.entries_in([(file, reading.text) for file, reading in readings.items()])
    variables = {**run.settings, **launch.settings}
    settings = {name: entry.value for name, entry in entries.items()} | variables
    for name, reason, instead in ignored.ignored_among(launch, settings):
        if name in variables:
            unset = {name: None} if name in run.settings or launcher.exports(name) else {}
            yield _Lapse(
                launcher.setting(name) or f"{name}={settings[name]}",
                reason,
                ranks,
                {**unset, **instead},
            )
        else:
            yield _Lapse(entries[name].place, reason, ranks, dict(instead))
    for place, reason, instead in ignored.misspelt_among(entries, settings):
        yield _Lapse(place, reason, ranks, dict(instead))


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
                ranks,
                {name: meant[name]},
            )


def find(scene: RuleContext) -> list[Finding]:
    run = scene.run
    if run.is_attached:
        return []
    by_launch = [
        (job.launch, [*_ignored_by_version(run, job.launch, job.ranks), *_never_arrived(run, job)])
        for job in run.jobs
    ]
    # An ignored setting can be why a launch was refused.
    by_launch += [(launch, list(_ignored_by_version(run, launch, []))) for launch in run.unseen]
    lapses = {lapse.setting: lapse for _, found in by_launch for lapse in found}
    if not lapses:
        return []
    first = next(iter(lapses.values()))
    remedies = [
        (
            launch,
            Remedy(variables={k: v for lapse in found for k, v in lapse.variables.items()}),
        )
        for launch, found in by_launch
        if found
    ]
    fixes = fix_from(run, spell(run.command, run.settings, remedies), "do what was meant")
    mends = [
        Fix(f"Mend {e.setting}. {e.mend.removesuffix('.')}") for e in lapses.values() if e.mend
    ]
    more = f", as {'has' if len(lapses) == 2 else 'have'} {len(lapses) - 1} more" * (
        len(lapses) > 1
    )
    return [
        Finding(
            rule=NAME,
            severity="note",
            where=locate(rank for _, found in by_launch for lapse in found for rank in lapse.ranks),
            summary=f"{wording.shorten(first.setting.partition(' (')[0], 70)} has no effect{more}",
            cost_s=None,
            evidence={
                "settings": [
                    {"setting": each.setting, "reason": each.reason} for each in lapses.values()
                ]
            },
            observations=[
                f"{each.setting}: {each.reason}." for each in list(lapses.values())[:NAMED]
            ],
            why="",
            fixes=[*fixes, *mends[:NAMED]] or [Fix("Remove it")],
        )
    ]
