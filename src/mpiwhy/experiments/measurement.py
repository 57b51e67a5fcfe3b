"""Observes a command for a comparison, and judges the times of two series of runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mpiwhy.errors import UserError
from mpiwhy.experiments.runs import Terms, observed_run
from mpiwhy.experiments.stats import Batch, Speedup, speedup
from mpiwhy.model.build.run import build_run
from mpiwhy.recording.directories import read_directories
from mpiwhy.results.metrics import TIMES, Traits, traits_of
from mpiwhy.results.run import result_of

# Of each side. With fewer, no order of the runs is proof once the risk is shared among the times.
RUNS_FOR_A_VERDICT = 5
RESOLUTION_S = 1e-3

Series = tuple[list[Traits], list[Traits]]  # before and after


def read_traits(directory: str) -> Traits:
    run = build_run(read_directories([directory]))
    return traits_of(run, result_of(run, directory))


def measure(
    argv: Sequence[str],
    place: Path,
    limit_s: float | None,
    terms: Terms,
    variables: Mapping[str, str | None] | None = None,
) -> Traits:
    outcome = observed_run(argv, place, variables, limit_s, terms=terms)
    if not (outcome.result and outcome.result.recording):
        step = f"See {outcome.output}. Check that there is room, or name a directory with --out."
        raise UserError(f"The recording {place} could not be stored.", step, 1)
    return read_traits(str(place))


def seconds_of(runs: Sequence[Traits], metric: str) -> list[float]:
    """Empty unless every run has it."""
    known = [max(s, RESOLUTION_S) for run in runs if (s := run.times[metric]) is not None]
    return known if len(known) == len(runs) else []


def slowdowns(batches: Sequence[Series], risk: float) -> dict[str, Speedup]:
    """After over before, for each time that all runs have. `risk` is for all of them together."""
    found = {}
    for metric in TIMES:
        times = [Batch(seconds_of(new, metric), seconds_of(old, metric)) for old, new in batches]
        if times and all(all(batch) for batch in times):
            found[metric] = speedup(times, risk / len(TIMES))
    return found
