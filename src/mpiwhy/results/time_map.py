"""A job's run phase as a map of ranks by time, with a bounded number of rows.

The probe tells, for each step of time, how much went into MPI, into I/O and into the rest. Those
three are divided further in the proportions of the rank's own totals.
"""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from math import ceil
from operator import add, sub
from statistics import median_low
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple

from mpiwhy.analysis.phases import run_span
from mpiwhy.analysis.time.account import TimeSplit, mean_of
from mpiwhy.model.run import Job, Rank
from mpiwhy.model.timing import Timed
from mpiwhy.results.run import Result
from mpiwhy.results.time import RankResult

PARTS = TimeSplit.__struct_fields__
MOST_CULPRITS, MOST_UNUSUAL = 4, 3  # that get a row of their own above the bands
UNUSUAL_SHARE = 0.1  # of the phase, spent otherwise than the typical rank did
MOST_DRAWN = 12  # of a row's ranks; its totals are those of all

Shares = dict[str, float]  # by part
Role = Literal["", "culprit", "unusual", "typical"]


class MapRow(Struct):
    ranks: list[RankResult]
    role: Role
    is_apart: bool  # its ranks are in a band too
    total: Shares
    steps: list[Shares]


class TimeMap(Struct):
    job: int
    start: float
    end: float
    rows: list[MapRow]
    band_size: int


def shares_of(split: TimeSplit) -> Shares:
    seconds = astuple(split)
    all_s = sum(seconds) or 1.0
    return {part: each / all_s for part, each in zip(PARTS, seconds, strict=True)}


def mean_shares(all_shares: list[Shares]) -> Shares:
    return {part: sum([each[part] for each in all_shares]) / len(all_shares) for part in PARTS}


def seconds_between(timed: Timed, shares: bytes, edges: Iterable[float]) -> list[float]:
    """What `shares`, one of the record's lists, comes to between each two of these times."""
    since, count = timed.since, len(shares)
    width = (timed.until - since) / max(count, 1)
    sums, padded = [0, *accumulate(shares)], shares + b"\0"
    places = [max(0.0, min((at - since) / width, count)) if width > 0 else 0.0 for at in edges]
    so_far = [sums[int(at)] + padded[int(at)] * (at % 1) for at in places]
    return [(after - before) * width / 255 for before, after in pairwise(so_far)]


def _overlaps(edges: list[float], start: float, end: float) -> list[float]:
    return [max(0.0, min(after, end) - max(before, start)) for before, after in pairwise(edges)]


def _take(left: Shares, seconds: float, *groups: tuple[str, ...]) -> Shares:
    """How so many seconds divide, if they are taken from these groups of parts in turn."""
    taken = dict.fromkeys(PARTS, 0.0)
    for parts in groups:
        there_s = sum(left[part] for part in parts)
        share = min(1.0, (seconds - sum(taken.values())) / there_s) if there_s > 0 else 0.0
        for part in parts:
            taken[part] += share * left[part]
            left[part] *= 1 - share
    all_s = sum(taken.values())
    return {p: s / all_s for p, s in taken.items() if s > 0} if all_s > 0 else {groups[0][0]: 1.0}


def steps_of(rank: Rank, split: TimeSplit, edges: list[float]) -> list[Shares]:
    """Between each two of these times, which divide the run phase equally."""
    mpi = io = known = [0.0] * (len(edges) - 1)
    for timed in rank.all_timed:
        if not timed.record.mpi_shares:  # it was too brief for steps
            return [shares_of(split)] * len(known)
        mpi = [*map(add, mpi, seconds_between(timed, timed.record.mpi_shares, edges))]
        io = [*map(add, io, seconds_between(timed, timed.record.io_shares, edges))]
        known = [*map(add, known, _overlaps(edges, timed.since, timed.until))]
    ended = _overlaps(edges, rank.timestamps.finalize_entered or edges[-1], edges[-1])
    rest = [max(0.0, k - m - i) for k, m, i in zip(known, mpi, io, strict=True)]
    width = edges[1] - edges[0]
    unseen = [max(0.0, width - k - e) for k, e in zip(known, ended, strict=True)]
    left = dict(zip(PARTS, astuple(split), strict=True))
    left["waiting"] = max(0.0, left["waiting"] - sum(ended))
    kinds = [
        (ended, {"waiting": 1.0}),
        (unseen, {"unknown": 1.0}),
        (io, _take(left, sum(io), ("io",), ("waiting", "queued"))),  # ranks wait in MPI-IO too
        (mpi, _take(left, sum(mpi), ("waiting", "communication"), ("queued",))),
        (rest, _take(left, sum(rest), tuple(part for part in PARTS if part != "unknown"))),
    ]
    steps = [dict.fromkeys(PARTS, 0.0) for _ in known]
    for seconds, division in kinds:
        for part, share in division.items() if any(seconds) else ():
            for step, each_s in zip(steps, seconds, strict=True):
                step[part] += share * each_s / width
    return steps


def culprits_in(result: Result, job: int) -> set[int]:
    """A finding that blames every rank singles out none."""
    own = (f for f in result.findings if f.where and f.where[0].job == job)
    return {r for f in own if len(f.culprits) < result.jobs[job].ranks for r in f.culprits}


def _apart(ranks: list[RankResult], culprits: set[int]) -> list[tuple[list[RankResult], Role]]:
    """The ranks that a band would hide, and a typical one to compare them with."""
    splits = [astuple(each.time_s) for each in ranks]
    usual = [median_low(column) for column in zip(*splits, strict=True)]
    away_s = [sum(map(abs, map(sub, split, usual))) / 2 for split in splits]
    order = sorted(range(len(ranks)), key=away_s.__getitem__, reverse=True)
    least_s = away_s[order[len(order) // 2]] + UNUSUAL_SHARE * sum(splits[0])
    blamed = [ranks[at] for at in order if ranks[at].rank in culprits]
    others = [at for at in order if ranks[at].rank not in culprits]
    rows: list[tuple[list[RankResult], Role]] = [([each], "culprit") for each in blamed]
    if len(rows) > MOST_CULPRITS:
        rows[MOST_CULPRITS - 1 :] = [(blamed[MOST_CULPRITS - 1 :], "culprit")]
    rows += [([ranks[at]], "unusual") for at in others[:MOST_UNUSUAL] if away_s[at] > least_s]
    return [*rows, ([ranks[others[-1]]], "typical")] if others else rows


def _drawn(ranks: list[RankResult]) -> list[RankResult]:
    """Evenly from the least busy to the busiest. Every nth by number could all be alike."""
    if len(ranks) <= MOST_DRAWN:
        return ranks
    ordered = sorted(ranks, key=lambda each: each.time_s.compute)
    return [ordered[int((at + 0.5) * len(ranks) / MOST_DRAWN)] for at in range(MOST_DRAWN)]


def time_map(result: Result, job: Job, most_bands: int, steps: int) -> TimeMap | None:
    """None for a job that was not timed. Its times are on the clock of the model."""
    if not (ranks := result.jobs[job.number].by_rank):
        return None
    start, end = run_span(job)
    edges = [start + (end - start) * step / steps for step in range(steps + 1)]
    if edges[1] <= start or not any(astuple(ranks[0].time_s)):
        return None
    by_number, culprits = {rank.number: rank for rank in job.ranks}, culprits_in(result, job.number)

    def row(members: list[RankResult], role: Role, is_apart: bool) -> MapRow:
        drawn = [steps_of(by_number[each.rank], each.time_s, edges) for each in _drawn(members)]
        total = shares_of(mean_of([each.time_s for each in members]))
        columns = [mean_shares(list(column)) for column in zip(*drawn, strict=True)]
        return MapRow(members, role, is_apart, total, columns)

    size = ceil(len(ranks) / most_bands)
    rows = [row(*each, True) for each in _apart(ranks, culprits)] if size > 1 else []
    for band in (ranks[at : at + size] for at in range(0, len(ranks), size)):
        rows.append(row(band, "culprit" if size == 1 and band[0].rank in culprits else "", False))
    return TimeMap(job.number, start, end, rows, size)
