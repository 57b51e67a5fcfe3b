"""A run of many launches as a whole: where its time goes, and one set of variables for all."""

from dataclasses import replace

from msgspec import Struct

from mpiwhy.analysis.phases import phases_s
from mpiwhy.launchers.launch import Launch, Remedy
from mpiwhy.launchers.rewrite import spell
from mpiwhy.model.run import Run
from mpiwhy.phases import Phase
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.finding import Finding, Fix
from mpiwhy.rules.registry import is_about_speed

_AROUND_THE_RUN = (Phase.LAUNCH, Phase.INIT, Phase.FINALIZE, Phase.EXIT)


class Suite(Struct, kw_only=True):
    launches: int
    tests: int  # that are known by name
    launches_s: float  # summed, so more than the wall time if they overlap
    start_and_end_s: float | None  # of that
    start_and_end_share: float | None
    overlapping: int  # launches that shared a node with another
    overlap_s: float
    most_at_once: int  # launches on one node
    most_ranks_at_once: int
    cpus: int  # that the most crowded launch had on its node
    cure: Fix | None  # variables for the unchanged command
    cures: list[str]  # the rules that they deal with
    left: list[str]  # problems for which variables are not enough


def _remedies(finding: Finding) -> list[tuple[Launch, Remedy]]:
    fix = next((fix for fix in finding.fixes if fix.safety == "safe" and fix.remedies), None)
    return [(replace(launch, place=None), remedy) for launch, remedy in fix.remedies] if fix else []


def _cure(run: Run, findings: list[Finding]) -> tuple[Fix | None, list[str], list[str]]:
    """Notes take part, as they would be the next problems. Where two want different values for a
    variable, the costlier has its way."""
    env: dict[str, str | None] = {}
    cures, left = [], []
    for finding in (each for each in findings if is_about_speed(each) and each.cost_s is not None):
        edited = spell(run.command, run.settings, _remedies(finding))
        env = edited.env | env
        is_whole = edited.argv == run.command and not edited.left_to_user
        if edited.env:
            cures.append(finding.rule)
        if finding.severity == "problem" and not (edited.env and is_whole):
            left.append(finding.rule)
    if not env or not run.command or not any(f.severity == "problem" for f in findings):
        return None, [], left
    cure = Fix("Set these for the whole suite", env=dict(sorted(env.items())), argv=run.command)
    return cure, list(dict.fromkeys(cures)), left


def suite_of(context: RuleContext, findings: list[Finding]) -> Suite | None:
    jobs, overlaps = context.run.jobs, context.overlaps
    launches = {job.launcher_id or job: job for job in reversed(jobs)}.values()  # not the spawned
    if len(launches) < 2:
        return None
    timed = [phases for job in launches if (phases := phases_s(job))[Phase.INIT] is not None]
    around_s = sum(phases[name] or 0.0 for phases in timed for name in _AROUND_THE_RUN)
    launches_s = sum(job.span[1] - job.span[0] for job in launches)
    crowded = max(jobs, key=lambda job: len(overlaps.company[job]))
    share = round(min(1.0, around_s / launches_s), 4) if timed and launches_s else None
    cure, cures, left = _cure(context.run, findings)
    return Suite(
        launches=len(launches),
        tests=len({job.test for job in jobs if job.test}),
        launches_s=round(launches_s, 4),
        start_and_end_s=round(around_s, 4) if timed else None,
        start_and_end_share=share,
        overlapping=sum(bool(overlaps.company[job]) for job in launches),
        overlap_s=round(overlaps.seconds, 4),
        most_at_once=overlaps.most_launches,
        most_ranks_at_once=overlaps.most_ranks,
        cpus=len(crowded.ranks[0].allowed_cpus),
        cure=cure,
        cures=cures,
        left=left,
    )
