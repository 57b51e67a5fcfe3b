"""The CPU mask that a thread had while the program ran."""

from bisect import bisect_left, bisect_right
from itertools import pairwise
from math import inf

from mpiwhy.cpulist import parse_cpus
from mpiwhy.model.run import Cpus, Rank
from mpiwhy.model.thread import Thread

BRIEF_S = 1.0
CALLS = (("init_entered", "init_left"), ("finalize_entered", "finalize_left"))


def mask_of(rank: Rank, thread: Thread, by: float = inf) -> str:
    """Inside Init and Finalize, libraries pin the caller for a moment to probe a CPU."""
    moments = rank.moments
    last = min(max(by, moments.get("init_left", by)), moments.get("finalize_entered", inf))
    readings = bisect_right(thread.times, last)
    return thread.rows[readings - 1].cpus if readings else thread.total.cpus


def is_pinned_in_passing(rank: Rank, thread: Thread, cpus: Cpus, at: float) -> bool:
    """The mask seen at that time is such a pin: wider ones came shortly before and after it."""
    moments = rank.moments
    if not any(moments.get(entered, inf) < at <= moments.get(left, inf) for entered, left in CALLS):
        return False
    near = range(bisect_left(thread.times, at - BRIEF_S), bisect_right(thread.times, at + BRIEF_S))
    wider = [thread.times[each] for each in near if cpus < parse_cpus(thread.rows[each].cpus)]
    return any(before < at < after <= before + BRIEF_S for before, after in pairwise(wider))
