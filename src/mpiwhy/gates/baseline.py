"""The gates of `--baseline` and `--tolerance`."""

from collections.abc import Collection, Iterator

from mpiwhy import wording
from mpiwhy.analysis.coverage import UNFINISHED
from mpiwhy.errors import UserError
from mpiwhy.gates.policy import Policy
from mpiwhy.gates.reasons import figure, unobserved
from mpiwhy.gates.soundness import why_unsound
from mpiwhy.model.build.run import build_run
from mpiwhy.recording.directories import read_directories
from mpiwhy.recording.location import find_recording
from mpiwhy.results.comparison import compare_series
from mpiwhy.results.metrics import WALL, Traits, traits_of
from mpiwhy.results.regressions import COUNTS, Regression, regressions
from mpiwhy.results.run import Gate, result_of

BASELINE = "baseline"
_RECORD_ONE = "Record one with: mpiwhy run --no-config --out DIR -- COMMAND"


def load_baseline(named: str, ignore: Collection[str]) -> Traits:
    """Before the job, which may be about to write to the same directory."""
    try:
        directory = find_recording(named)
        run = build_run(read_directories([directory]))
    except UserError as error:
        raise UserError(f"Cannot use the baseline. {error.problem}", _RECORD_ONE) from error
    result = result_of(run, directory)
    if not result.jobs:
        flaw = "shows no job, so anything would pass"
    elif not run.has_ended:
        flaw = "has no end, so its counts are not whole"
    elif unsound := why_unsound(result, run, ignore):
        flaw = f"did not succeed, so it is no measure: it {unsound}"
    else:
        return traits_of(run, result)
    raise UserError(f"The baseline {named} {flaw}.", _RECORD_ONE)


def _failed_by(regression: Regression, now: Traits) -> Gate:
    what, why = f"{BASELINE}.{regression.metric}", regression.sentence.removesuffix(".")
    names = set(regression.jobs)
    jobs = [number for number, job in enumerate(now.jobs) if job.name in names]
    value = regression.after if regression.kind == "worse" else None
    return Gate(what, regression.before, value, False, why, jobs)


def _time_gate(baseline: Traits, now: Traits, tolerance: float) -> Gate:
    before_s, after_s = baseline.times[WALL] or 0.0, now.times[WALL] or 0.0
    what, limit = f"{BASELINE}.{WALL}", round(before_s * (1 + tolerance / 100), 4)
    if now.ending is None:
        return unobserved(what, limit, [UNFINISHED])
    why = (
        f"{figure(after_s)} s is {'over' if after_s > limit else 'within'} the baseline's "
        f"{figure(before_s)} s plus {figure(tolerance)}%. This is one pair of runs, so noise may "
        "have decided it; `mpiwhy compare` on two command lines can tell"
    )
    return Gate(what, limit, after_s, after_s <= limit, why)


def baseline_gates(policy: Policy, baseline: Traits, now: Traits) -> Iterator[Gate]:
    comparison = compare_series([baseline], [now])
    ignored = {f"findings.{rule}" for rule in policy.ignore}
    worse = [each for each in regressions(comparison) if each.metric not in ignored]
    yield from (_failed_by(each, now) for each in worse)
    if not worse:
        why = f"nothing got worse in {wording.count(comparison.matched_jobs, 'job')}"
        if unknown := [metric for metric in comparison.unknown if metric in COUNTS]:
            why += f"; neither run shows {wording.series(unknown)}"
        yield Gate(BASELINE, 0, 0, True, why)
    if policy.tolerance is not None:
        yield _time_gate(baseline, now, policy.tolerance)
