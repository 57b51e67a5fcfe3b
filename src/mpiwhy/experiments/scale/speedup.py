"""Does it scale? The speed-up at each size, what eats it, and up to which size more ranks pay."""

import math
from collections.abc import Sequence
from statistics import median, stdev

from mpiwhy.analysis.thresholds import QUEUED_JOB_SHARE
from mpiwhy.phases import Phase
from mpiwhy.results.metrics import METRICS, PARTS
from mpiwhy.results.run import JobResult, Result
from mpiwhy.results.schemas.scale import Scaling, ScalingKind, Size
from mpiwhy.rules.base import Tag
from mpiwhy.rules.registry import has_tag

# A size pays if it uses its ranks at least this well, as computing centres commonly ask.
LEAST_EFFICIENCY = 0.7
# It must also beat the last size that paid, by this factor for each doubling. Else a job that
# gained from its caches early on would be credited for ranks that add nothing.
LEAST_GAIN = 1.15
SHORTEST_RUN_S = 0.05  # a shorter run phase is mostly the ranks' uneven starts
NOISE_OF_ONE_RUN, LEAST_NOISE = 0.05, 0.01
STANDARD_ERRORS = 2.5  # of a mean; they make two of a median
# The work of all ranks grows as N to a power: 0 for one problem, and 1 for one that grows with N.
# Between these two limits it may be either, since repeated work and slow memory add to it.
MOST_STRONG_POWER, LEAST_WEAK_POWER = 0.3, 0.8
LEAST_WORK_SHARE = 0.1  # of the smallest size's run phase; less says nothing of the problem
LEAST_LOSS = 0.1  # of the run phase, for a part to be blamed at a size that pays


def _is_short_of_cpus(result: Result) -> bool:
    """More ranks than CPUs do no harm if they were seen not to wait for one."""
    job = result.jobs[0]
    if any(f.severity == "problem" and has_tag(f.rule, Tag.SHORT_OF_CPUS) for f in result.findings):
        return True
    if job.time_s is None:
        return job.oversubscribed
    return job.time_s.queued > QUEUED_JOB_SHARE * (job.phases_s[Phase.RUN] or 0)


def _parts_s(job: JobResult) -> dict[str, float] | None:
    rows = {part: METRICS[f"time_s.{part}"] for part in PARTS}
    values = {part: row.as_number(row.read(job)) for part, row in rows.items()}
    known = {part: value for part, value in values.items() if value is not None}
    return known if len(known) == len(PARTS) else None


def _size(results: list[Result]) -> Size:
    unhindered = [result for result in results if not _is_short_of_cpus(result)]
    jobs = [result.jobs[0] for result in unhindered or results]
    times = [job.phases_s[Phase.RUN] or 0.0 for job in jobs]
    run_s, splits = median(times), [*filter(None, map(_parts_s, jobs))]
    noise = NOISE_OF_ONE_RUN
    if len(times) > 1:
        noise = max(LEAST_NOISE, STANDARD_ERRORS * stdev(times) / len(times) ** 0.5 / (run_s or 1))
    around = (sum(s or 0 for p, s in job.phases_s.items() if p != Phase.RUN) for job in jobs)
    return Size(
        ranks=jobs[0].ranks,
        runs=len(jobs),
        run_s=round(run_s, 4),
        noise=round(noise, 4),
        start_and_end_s=round(median(around), 4),
        time_s={p: round(median(s[p] for s in splits), 4) for p in PARTS} if splits else None,
        is_short_of_cpus=not unhindered,
    )


def _work_s(size: Size) -> float:
    """Of a mean rank. One that sleeps may have handed its work to threads or to a GPU."""
    return size.time_s["compute"] + size.time_s["asleep"] if size.time_s else 0.0


def _choose_kind(scaling: Scaling, first: Size, last: Size) -> None:
    power = None
    if last.time_s and _work_s(first) >= LEAST_WORK_SHARE * first.run_s and _work_s(last):
        growth = last.ranks * _work_s(last) / (first.ranks * _work_s(first))
        scaling.work_growth, power = round(growth, 3), math.log(growth, last.ranks / first.ranks)
    if scaling.kind is None:
        # Ranks that all repeat one problem look just like ranks that each have their own.
        scaling.kind = "weak" if power is not None and power >= LEAST_WEAK_POWER else "strong"
        scaling.is_assumed = power is None or power > MOST_STRONG_POWER


def _hold_against(size: Size, first: Size, kind: ScalingKind | None) -> None:
    times_the_ranks = size.ranks / first.ranks
    shrinks_by = times_the_ranks if kind == "strong" else 1
    efficiency = first.run_s / shrinks_by / max(size.run_s, 1e-4)
    size.efficiency, size.speedup = round(efficiency, 4), round(efficiency * times_the_ranks, 3)
    if size.time_s and first.time_s:
        size.lost_s = {p: round(size.time_s[p] - first.time_s[p] / shrinks_by, 4) for p in PARTS}


def _last_that_pays(sizes: Sequence[Size], luck: int = 0) -> int:
    """With a `luck` of 1 all noise is in the job's favour, and with -1 against it."""
    best = first = sizes[0]
    for size in sizes[1:]:
        efficiency = (size.efficiency or 0) * (1 + math.hypot(size.noise, first.noise)) ** luck
        gain = (size.speedup or 0) / max(best.speedup or 0, 1e-3)
        gain *= (1 + math.hypot(size.noise, best.noise)) ** luck
        if efficiency >= LEAST_EFFICIENCY and gain >= LEAST_GAIN ** math.log2(
            size.ranks / best.ranks
        ):
            best = size
    return best.ranks


def _with_those_that_pay_anyway(
    sizes: Sequence[Size], first: Size, kind: ScalingKind | None
) -> list[Size]:
    """A lack of CPUs can only slow a size, so it can prove that it pays, but not the opposite."""
    judged = [first]
    for size in sizes[sizes.index(first) + 1 :]:
        _hold_against(size, first, kind)
        if size.is_short_of_cpus and _last_that_pays([*judged, size], -1) != size.ranks:
            size.speedup = size.efficiency = size.lost_s = None
        else:
            judged.append(size)
    return judged


def _why_unknown(sizes: Sequence[Size], judged: Sequence[Size]) -> str | None:
    if len(sizes) < 2:
        return "that takes runs of two sizes or more"
    if max(size.run_s for size in sizes) < SHORTEST_RUN_S:
        return "the run phase is too short to time"
    if len(judged) < 2:
        return "the runs were short of CPUs" if not judged else "only one size had enough CPUs"
    return "the smallest run is too short to time" if judged[0].run_s < SHORTEST_RUN_S else None


def scaling_of(results: Sequence[Result], kind: ScalingKind | None = None) -> Scaling:
    """Each result has one job. `kind` is the user's word, if there is one."""
    by_ranks: dict[int, list[Result]] = {}
    for result in results:
        if result.jobs[0].phases_s.get(Phase.RUN) is not None:
            by_ranks.setdefault(result.jobs[0].ranks, []).append(result)
    sizes = [_size(by_ranks[ranks]) for ranks in sorted(by_ranks)]
    judged = [size for size in sizes if not size.is_short_of_cpus]
    scaling = Scaling(sizes=sizes, kind=kind, withheld=_why_unknown(sizes, judged))
    if scaling.withheld:
        return scaling
    _choose_kind(scaling, first := judged[0], judged[-1])
    _hold_against(first, first, scaling.kind)
    judged = _with_those_that_pay_anyway(sizes, first, scaling.kind)
    last = judged[-1]
    limits = [_last_that_pays(judged, luck) for luck in (0, -1, 1)]
    scaling.pays_up_to, scaling.pays_up_to_range = limits[0], (min(limits), max(limits))
    scaling.answer = (
        "yes" if limits[0] == last.ranks else "partly" if limits[0] > first.ranks else "no"
    )
    telling = next((size for size in judged if size.ranks > limits[0]), last)
    has_lost = scaling.answer != "yes" or (telling.efficiency or 0) <= 1 - LEAST_LOSS
    if (
        has_lost
        and not telling.is_short_of_cpus
        and telling.lost_s
        and max(telling.lost_s.values()) > 0
    ):
        scaling.growing_part = max(telling.lost_s, key=telling.lost_s.__getitem__)
        scaling.growing_at = telling.ranks
    return scaling
