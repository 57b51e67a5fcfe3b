"""The CPU mask that a thread had while the program ran."""

from bisect import bisect_right
from math import inf

from mpiwhy.model.run import Cpus, Rank
from mpiwhy.model.thread import Thread
from mpiwhy.numberlist import parse_cpus


def mask_of(rank: Rank, thread: Thread, by: float = inf) -> str:
    """Inside Init and Finalize, libraries pin the caller for a moment to probe a CPU."""
    moments = rank.moments
    last = min(max(by, moments.get("init_left", by)), moments.get("finalize_entered", inf))
    readings = bisect_right(thread.times, last)
    return thread.rows[readings - 1].cpus if readings else thread.total.cpus


def is_pinned_in_passing(rank: Rank, thread: Thread, cpus: Cpus, at: float) -> bool:
    """`cpus`, seen at that time, is such a pin. No launch line would change it."""
    moments = rank.moments
    if moments.get("init_left", -inf) < at <= moments.get("finalize_entered", inf):
        return False
    return cpus < parse_cpus(mask_of(rank, thread, at))
