"""Sums up a search, however far it came."""

import math
from collections.abc import Collection

from msgspec.structs import asdict

from mpiwhy.experiments.fix.machine import whole_argv
from mpiwhy.experiments.fix.search import Search, Trial
from mpiwhy.experiments.runner import failure_inside
from mpiwhy.launchers.settings import as_file_entries
from mpiwhy.results.run import Result
from mpiwhy.results.schemas.fix import Answer, Best, FixResult, TrialResult


def _trial(trial: Trial) -> TrialResult:
    candidate, found = trial.candidate, trial.speedup
    return TrialResult(
        step=trial.step,
        title=candidate.title,
        rule=candidate.finding.rule,
        safety=candidate.safety,
        env=dict(candidate.line.env),
        argv=whole_argv(candidate.line),
        verdict=trial.verdict or "not tried",
        reason=trial.reason or None,
        runs=trial.runs,
        wall_s=round(trial.seconds, 4) if trial.screening_s else None,
        times_s=[round(seconds, 4) for batch in trial.batches for seconds in batch.after_s],
        rival_times_s=[round(seconds, 4) for batch in trial.batches for seconds in batch.before_s],
        speedup=found.value if found else None,
        interval=(found.low, found.high) if found else None,
    )


def _best(winners: list[Trial], callers_variables: Collection[str]) -> Best:
    steps = [trial.speedup for trial in winners if trial.speedup]
    value, low, high = map(math.prod, zip(*steps, strict=True))
    line, forms = winners[-1].candidate.line, [trial.candidate.variables for trial in winners]
    variables = {name: value for form in forms for name, value in (form or {}).items()}
    return Best(
        env=dict(line.env),
        argv=whole_argv(line),
        speedup=value,
        interval=(low, high),
        safety="safe" if all(trial.candidate.safety == "safe" for trial in winners) else "unsafe",
        needs_mpiwhy=line.under_cure,
        variables=variables if all(forms) else None,
        parameter_files=as_file_entries(variables, callers_variables) if all(forms) else {},
    )


def _why_no_answer(search: Search, timeout_s: float | None) -> str | None:
    if not (first := search.first):
        return "the first run was interrupted"
    see = f"See {first.output}"
    if not first.result:
        return f"the first run left no result. {see}"
    if first.result.stopped == "timeout":
        limit, option = "the budget", "--budget"
        if timeout_s and timeout_s < (search.budget_s or math.inf):
            limit, option = "its time limit", "--timeout"
        return f"the first run did not end within {limit}. Raise {option}, or shorten the job"
    if first.result.stopped:
        return f"the first run hung, and was stopped. {see}"
    if first.status and not search.trials:
        return f"the first run {first.ending}. {see}"
    if (failure := first.result.failure or failure_inside(first.result)) and not search.trials:
        return f"the first run {failure}. {see}"
    if not first.result.jobs:
        return f"the first run started no MPI job that could be observed. {see}"
    return None


def _answer(trials: list[Trial], is_cut_off: bool) -> Answer:
    verdicts = {trial.verdict for trial in trials}
    if "faster" in verdicts:
        return "faster"
    if "cannot tell" in verdicts or is_cut_off:
        return "cannot tell"
    return "no better" if verdicts - {"not tried"} else "nothing to try"


def conclude(
    search: Search,
    directory: str,
    callers_variables: Collection[str],
    timeout_s: float | None = None,
) -> FixResult:
    command, winners = search.command, search.winners
    unseen = Result(command=command, command_started=command, wall_s=search.spent_s)
    first = (search.first and search.first.result) or unseen
    last = (winners and winners[-1].observed and winners[-1].observed.result) or first
    no_answer = _why_no_answer(search, timeout_s)
    is_cut_off = search.interrupted or search.out_of_time
    return FixResult(
        **asdict(first),
        trials=[_trial(trial) for trial in search.trials],
        best=_best(winners, callers_variables) if winners else None,
        answer=None if no_answer else _answer(search.trials, is_cut_off),
        no_answer=no_answer,
        remaining=[finding for finding in last.findings if finding.severity == "problem"],
        search_s=round(search.spent_s, 3),
        budget_s=search.budget_s,
        out_of_time=search.out_of_time,
        interrupted=search.interrupted,
        directory=directory,
    )
