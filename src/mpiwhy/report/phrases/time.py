"""The words for where the run phase went."""

from msgspec.structs import asdict

from mpiwhy import wording
from mpiwhy.results.run import Result
from mpiwhy.rules.finding import Bar

# By field of `time_s`. The first four are always shown.
PARTS = {
    "compute": "computing",
    "waiting": "waiting for other ranks",
    "communication": "communicating",
    "io": "I/O",
    "paging": "paging",
    "queued": "waiting for a CPU",
    "asleep": "asleep",
    "unknown": "unknown",
}
ALWAYS_SHOWN = 4
LEAST_SHOWN_SHARE = 0.015
SHORTEST_RUN_S = 0.005  # of a shorter run phase there is nothing to tell
LONGEST_RANK_LIST = 18


def shares(result: Result) -> dict[str, float]:
    """By part, over all the jobs that were timed. Nothing if they hardly ran."""
    splits = [asdict(job.time_s) for job in result.jobs if job.time_s]
    totals = {part: sum(split[part] for split in splits) for part in PARTS}
    all_s = sum(totals.values())
    return {part: s / all_s for part, s in totals.items()} if all_s >= SHORTEST_RUN_S else {}


def spent_line(result: Result) -> str:
    shown = [
        f"{PARTS[part]} {wording.percent(share)}"
        for at, (part, share) in enumerate(shares(result).items())
        if at < ALWAYS_SHOWN or share >= LEAST_SHOWN_SHARE
    ]
    return f"in the run: {' | '.join(shown)}" if shown else ""


def bar_ranks(bar: Bar) -> str:
    listed = wording.numbered("rank", bar.ranks)
    return listed if len(listed) <= LONGEST_RANK_LIST else wording.count(len(bar.ranks), "rank")
