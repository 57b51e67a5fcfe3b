"""What got worse in a comparison, of the things that do not move with a machine's noise."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from mpiwhy import wording
from mpiwhy.results.comparison import Change, Comparison, FindingChange
from mpiwhy.results.metrics import Value
from mpiwhy.rules.cpu import cpu_quota, foreign_load
from mpiwhy.rules.lifecycle import extra_fences, slow_exit, slow_start

# A busy or a slow machine is enough to make a problem of these.
NOISY_RULES = {rule.NAME for rule in (cpu_quota, extra_fences, foreign_load, slow_exit, slow_start)}
# A note crosses the threshold by chance: in a parallel suite its cost varies severalfold.
GROWTH_OF_A_NOTE = 10.0
_PLACES = {"init": "in MPI_Init", "run": "between Init and Finalize", "finalize": "in MPI_Finalize"}
COUNTS = {
    "yielding": "yielding while waiting",
    **{f"fences.{phase}": f"fences {place}" for phase, place in _PLACES.items()},
    **{f"connections.{phase}": f"connections opened {place}" for phase, place in _PLACES.items()},
    "threads": "threads in a rank",
}
_LACK_OF_YIELDING = {"yes": 0, "some": 1, "no": 2}


class Regression(Struct):
    metric: str  # one of COUNTS, `findings.RULE`, `findings` or `jobs`
    kind: Literal["worse", "not observed"]
    sentence: str  # holds users' text as it is
    before: Value = None
    after: Value = None
    jobs: list[str] = []


def badness(value: Value) -> int | None:
    """Of one of COUNTS: more is worse."""
    return _LACK_OF_YIELDING[value] if isinstance(value, str) else value


def first_and_others(jobs: list[str]) -> str:
    more = f" and {wording.count(len(jobs) - 1, 'more launch', 'more launches')}" * (len(jobs) > 1)
    return f"`{wording.shorten(jobs[0], 60)}`{more}"


def _of_count(change: Change, has_many_jobs: bool) -> Iterator[Regression]:
    was, now = badness(change.before), badness(change.after)
    what = wording.capitalised(COUNTS[change.metric])
    where = f", in {first_and_others(change.jobs)}" * has_many_jobs
    facts = change.before, change.after, change.jobs
    if was is not None and now is None:
        said = f"{what}: {change.before} in the baseline, but not observed now{where}."
        yield Regression(change.metric, "not observed", said, *facts)
    elif was is not None and now and now > was and change.is_steady and not change.is_harmless:
        said = f"{what} went from {change.before} to {change.after}{where}."
        yield Regression(change.metric, "worse", said, *facts)


def _is_a_new_problem(finding: FindingChange) -> bool:
    was, now = finding.before, finding.after
    if finding.rule in NOISY_RULES or now.state != "problem" or was.state == "problem":
        return False
    return not (was.cost_s and now.cost_s) or now.cost_s >= GROWTH_OF_A_NOTE * was.cost_s


def regressions(comparison: Comparison) -> list[Regression]:
    """What got worse comes first, then what the baseline has and the new run did not show."""
    before, after = comparison.before, comparison.after
    found = [
        Regression(
            f"findings.{each.rule}",
            "worse",
            f"A problem came, {each.rule}: {each.after.summary}.",
            each.before.state,
            each.after.state,
        )
        for each in comparison.findings
        if _is_a_new_problem(each)
    ]
    for change in (change for change in comparison.changes if change.metric in COUNTS):
        found += _of_count(change, max(before.jobs, after.jobs) > 1)
    if lost := before.unmatched_jobs:
        said = f"The baseline has {first_and_others(lost)}, which this run did not show."
        found.append(Regression("jobs", "not observed", said, before.jobs, after.jobs, lost))
    if after.jobs and after.not_observed and not before.not_observed:
        said = f"A new problem could be hidden, as this was not observed: {after.not_observed[0]}."
        found.append(Regression("findings", "not observed", said))
    return sorted(found, key=lambda regression: regression.kind != "worse")
