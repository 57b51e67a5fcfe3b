"""The words for a finding and its parts: where, at what cost, the fixes, and groups of ranks."""

from collections.abc import Collection, Iterator, Sequence

from mpiwhy import wording
from mpiwhy.recording.records import Gap
from mpiwhy.results.metrics import METRICS
from mpiwhy.results.run import Result
from mpiwhy.results.verdict import problems_among
from mpiwhy.rules.finding import Finding, Fix, Group
from mpiwhy.rules.registry import is_about_speed

MOST_NAMES = 3
LONGEST_NAME = 60
LONGEST_LINE = 70
SMALLEST_COST_S = 0.01
PROOF = "To time the job with and without the fix"
NOT_SAFE = "not safe: it could break the job"
MORE = "`mpiwhy explain {rule}` says more."
TERMS = {name.partition(".")[0]: m.definition for name, m in METRICS.items() if m.definition}


def name_jobs(numbers: Collection[int], result: Result) -> str:
    """By their tests, the longest first; by number where no test is known."""
    seconds: dict[str, float] = {}
    unnamed = []
    for number in numbers:
        if name := (job := result.jobs[number]).test:
            seconds[name] = seconds.get(name, 0.0) + (job.wall_s or 0.0)
        else:
            unnamed.append(number)
    names = sorted(seconds, key=lambda name: -seconds[name])
    shown = wording.first_few([f"`{wording.shorten(n, LONGEST_NAME)}`" for n in names], MOST_NAMES)
    tests = f"{'tests' if len(names) > 1 else 'test'} {wording.series(shown)}"
    return wording.joined(", and ", names and tests, unnamed and wording.numbered("job", unnamed))


def _all_hosts(result: Result) -> set[str]:
    return {host for job in result.jobs for host in job.hosts}


def finding_name(finding: Finding) -> str:
    return finding.rule if finding.severity == "problem" else f"note, {finding.rule}"


def cost(seconds: float | None) -> str:
    return f"about {wording.duration(seconds)}" if seconds and seconds >= SMALLEST_COST_S else ""


def place(finding: Finding, result: Result) -> str:
    """Empty where it is everywhere, or where the finding's groups say it. A finding with a `cause`
    is about whole jobs, and any other about the worst node."""
    if finding.groups or not finding.where:
        return ""
    hosts, all_hosts = {host for where in finding.where for host in where.hosts}, _all_hosts(result)
    largest = max(finding.where, key=lambda where: len(where.ranks))
    is_in_some_jobs, job = len(finding.where) < len(result.jobs), result.jobs[largest.job]
    parts = []
    if is_in_some_jobs:
        parts.append(name_jobs([where.job for where in finding.where], result))
    elif result.suite:
        launches = result.suite.launches
        parts.append("both launches" if launches == 2 else f"all {launches:,} launches")
    if len(finding.where) == 1 and len(largest.ranks) < job.ranks:
        parts.append(wording.numbered("rank", largest.ranks))
    if len(hosts) < len(all_hosts):
        parts.append(f"on {wording.hosts(hosts)}, {len(hosts):,} of {len(all_hosts):,} nodes")
    elif len(all_hosts) > 1 and not finding.cause:
        parts.append("on both nodes" if len(all_hosts) == 2 else f"on all {len(all_hosts):,} nodes")
    if is_in_some_jobs and job.argv:
        parts.append(f"for example in `{wording.brief_line(job.argv, LONGEST_LINE)}`")
    if len(hosts) > 1 and finding.cost_s is not None and not finding.cause:
        return f"{', '.join(parts)}; the figures are those of one node"
    return ", ".join(parts)


def fix_title(fix: Fix) -> str:
    return fix.title if fix.safety == "safe" else f"{fix.title} ({NOT_SAFE})"


def fix_command(fix: Fix) -> str:
    """Empty for a fix that is only advice."""
    return wording.shell_line(fix.argv, fix.env) if fix.argv else ""


def labelled(fixes: Sequence[Fix]) -> Iterator[tuple[str, Fix]]:
    """Any one of a finding's fixes will do."""
    return (("Or" if at else "Fix", fix) for at, fix in enumerate(fixes))


def proof_command(finding: Finding, result: Result) -> str:
    """Empty for all but the first problem that can be timed, since one search covers them all."""
    problems = problems_among(result.findings)
    timed = (f for f in problems if is_about_speed(f) and any(fix.argv for fix in f.fixes))
    if finding is not next(timed, None):
        return ""
    has_safe_line = any(fix.argv and fix.safety == "safe" for fix in finding.fixes)
    options = [] if has_safe_line else ["--unsafe"]
    return wording.shell_line(["mpiwhy", "fix", *options, "--", *result.command])


def group_members(group: Group, result: Result) -> str:
    if not group.where:
        return "the launcher"
    who = wording.numbered("rank", {rank for where in group.where for rank in where.ranks})
    if len(result.jobs) > 1:
        who += " of " + name_jobs([where.job for where in group.where], result)
    if len(_all_hosts(result)) > 1:
        who += " on " + wording.hosts({host for where in group.where for host in where.hosts})
    return who


def group_state(group: Group) -> str:
    how_long = f" for {wording.duration(group.seconds)}" if group.seconds else ""
    return wording.joined(", ", group.state + how_long, group.activity)


def group_title(group: Group, result: Result) -> str:
    return f"{group_members(group, result)}: {group_state(group)}"


def gap_text(gap: Gap) -> str:
    return f"{gap.what}: {gap.cause}. {gap.remedy}"
