"""# communication-bound

The ranks are all there, and the time goes into the MPI calls themselves.

## What

A fifth of the run or more was spent in MPI calls whose partners had already arrived. For Python
that includes the time in which mpi4py pickles and unpickles objects. The finding names the call and
the line that took most of it, how often it was made, and how large its messages were. The cost is
all of that time, of which a corrected program still needs some.

The `cause` is `small-messages` if they are under 16 kB, so that their number matters, and
`large-messages` if their bytes do.

## Why

Every call costs a fixed time, from a fraction of a microsecond inside a node to tens of
microseconds over Ethernet, and every byte costs a little more. Sending a thousand numbers one by
one therefore takes almost a thousand times as long as sending them together.

## Example

    for (i = 0; i < n; i++) MPI_Allreduce(MPI_IN_PLACE, &a[i], 1, ...);   /* slow */
    MPI_Allreduce(MPI_IN_PLACE, a, n, ...);                               /* fixed */

## Fix safety

The fix is a change to the program, or fewer ranks, so it is only advice. A benchmark of MPI itself
is meant to be like this; leave the rule out with `--ignore communication-bound`.

## References

- https://pop-coe.eu/node/69
- https://github.com/OpenMDAO/dymos/issues/977
"""

from statistics import fmean

from mpiwhy import wording
from mpiwhy.analysis import thresholds
from mpiwhy.analysis.time.account import Account
from mpiwhy.analysis.time.call_sites import describe
from mpiwhy.analysis.time.communication import Traffic, heaviest_traffic
from mpiwhy.analysis.time.lateness import Lateness, held_up_s
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.finding import Finding, Findings, Fix
from mpiwhy.rules.time.program import costs_of


def _cost_s(account: Account, lateness: Lateness) -> float:
    """Where ranks lack CPUs, a partner that is inside its call may still not be running."""
    own_s = fmean(account.splits[row].communication for row in lateness.culprits + lateness.others)
    if account.is_short_of_cpus:
        # Only what remains even if each rank that waited for a CPU held up all the others.
        held_up = account.mean.queued * (len(account.ranks) - 1)
        return 0.0 if account.job.ranks_per_cpu > 1 else max(0.0, own_s - held_up)
    queued_s = held_up_s(account, (each.queued_in_mpi for each in account.spendings))
    return max(0.0, own_s - queued_s) + lateness.reasons.packing


def _advice(traffic: Traffic) -> str:
    if traffic.is_packing:
        return (
            "Make that call less often, for instance once before its loop, or send NumPy arrays "
            "with the methods whose names begin with a capital, which need no pickling"
        )
    if traffic.is_large:
        return (
            "Send less, for instance only what has changed or only to the ranks that need it. "
            "Or give each rank a larger share of the problem"
        )
    return (
        "Make fewer calls, for instance by sending many values in one. "
        "Or use fewer ranks, so that each has more to compute between its calls"
    )


def find(context: RuleContext) -> Findings:
    if not (costs := costs_of(context, _cost_s)):
        return
    account = costs.account
    heaviest = heaviest_traffic(context.call_sites(account))
    if not heaviest or not heaviest[0].is_explained:
        return
    traffic, site = heaviest[0], heaviest[0].site
    calls = site.calls / max(site.ranks, 1)
    rate, size = calls / account.seconds, traffic.message_bytes
    often = f"{rate:,.0f} times a second" if rate >= 2 else wording.count(round(calls), "time")
    with_size = f", with {wording.size(size)} in each message" if size else ""
    observations = [f"{site} is called {often} on each rank{with_size}."]
    if site.packing_s > thresholds.NAMED_CODE_SHARE * traffic.seconds:
        share = wording.percent(site.packing_s / traffic.seconds)
        observations.append(f"Pickling and unpickling Python objects takes {share} of its time.")
    least_s = thresholds.NAMED_CODE_SHARE * costs.worst_s * len(account.ranks)
    named = [traffic, *(each for each in heaviest[1:] if each.seconds >= least_s)]
    if len(named) > 1:
        observations.append(
            f"Much also goes into {wording.series(str(t.site) for t in named[1:])}."
        )
    kind = "large" if traffic.is_large else "many small"
    pickling = "pickling " if traffic.is_packing else ""
    yield Finding(
        severity=costs.severity,
        where=costs.where,
        summary=f"{costs.share} of the run goes into {pickling}{kind} messages",
        cost_s=costs.cost_s,
        cause="large-messages" if traffic.is_large else "small-messages",
        code=[*dict.fromkeys(describe(each.site.frame) for each in named if each.site.frame)],
        evidence={
            "call": site.call,
            "calls_per_s": round(rate, 1),
            "message_bytes": None if size is None else round(size),
            "packing_s": round(site.packing_s / len(account.ranks), 3),
        },
        observations=[" ".join(observations)],
        fixes=[Fix(_advice(traffic))],
    )


RULE = Rule(
    page=__doc__,
    symptoms="slow communication, messages, latency, bandwidth, mpi_allreduce, pickle, "
    "does not scale, too many calls",
    tags={Tag.NOISY, Tag.NEEDS_TIMINGS},
    yields_to={Tag.SPLIT, Tag.NEIGHBOUR, Tag.SHORT_OF_CPUS, Tag.SHORT_OF_GPUS, Tag.SLOW_MESSAGES},
    needs_metric="time_s.communication",
    find=find,
)
