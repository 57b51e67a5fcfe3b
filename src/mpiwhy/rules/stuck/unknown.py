"""Every rank waits in MPI, and nothing shows why."""

from mpiwhy import wording
from mpiwhy.analysis.hangs import Hang
from mpiwhy.analysis.matching.inside import inside_of
from mpiwhy.analysis.matching.waits import Standstill
from mpiwhy.rules.finding import Finding, Fix
from mpiwhy.rules.matching.waits import known_waits
from mpiwhy.rules.stuck.report import calls_of, finding_about, standstill

_CHECK_THE_CALLS = (
    "Check that each receive has a send with the matching rank, tag and communicator, and "
    "that all ranks make their collective calls, such as MPI_Barrier, in the same order"
)


def _why_not_matched(standstill: Standstill, is_coupled: bool) -> str:
    states = [calls.state for calls in standstill.states.values()]
    waits = [wait for each in standstill.waits.values() for wait in each if wait.is_partly_unknown]
    unknown = sorted({wait.place.call for wait in waits})
    communicators = (each for state in states for each in state.communicators)
    if any(state.lacks_communicators for state in states):
        return "the program has more communicators at once than mpiwhy keeps track of"
    if any(state.lacks_requests for state in states):
        return "the program has more requests at once than mpiwhy keeps track of"
    if any(each.lacks_channels for each in communicators):
        return "a rank has more peers than mpiwhy keeps track of"
    if any(state.messages_are_unsure for state in states):
        return "an earlier call failed, and may or may not have sent its message"
    if any(need.member and need.operation.kind != "collective" for w in waits for need in w.needs):
        return "some messages were sent and not received, and it does not know whether they fit"
    if is_coupled:
        return "it does not follow messages between jobs that were spawned or have connected"
    if unknown:
        return f"it does not know what ends a wait in {wording.series(unknown[:3], 'or')}"
    doubts = ((rank.number, calls.doubt) for rank, calls in standstill.states.items())
    return next((f"rank {number} {doubt}" for number, doubt in doubts if doubt), "")


def _verdict(hang: Hang) -> tuple[str, str]:
    """What can be said of the calls, and the advice."""
    known = hang.standstill
    if known and known.do_calls_match and (calls := wording.series(known.uncompared[:3])):
        return (
            f"The ranks' calls match, but mpiwhy cannot compare the amounts of data in {calls}. "
            "One very slow call would look the same.",
            f"Check that the counts and datatypes of {calls} agree on all ranks. If they do, try "
            "another transport or MPI library",
        )
    if known and any(inside_of(r, w[0].place.call).runs_a_callback for r, w in known.waits.items()):
        return (
            "A rank runs the program's own code inside its call, such as a reduction's operator.",
            "Look at that code, whose stack is shown above",
        )
    reason = known and _why_not_matched(known, is_coupled=len(hang.jobs) > 1)
    reason = reason or "it could not follow the calls of every rank"
    return (
        f"mpiwhy cannot tell whether this is a deadlock, since {reason}. "
        "One very slow MPI call would look the same.",
        _CHECK_THE_CALLS,
    )


def of_hang(hang: Hang) -> Finding:
    why, advice = _verdict(hang)
    return finding_about(
        hang,
        cause="unknown",
        kind="deadlock",
        summary=f"suspected hang: every rank waits, in {wording.series(calls_of(hang)[:3])}",
        observations=[standstill(hang), *(known_waits(hang.standstill) if hang.standstill else [])],
        why=why,
        fixes=[Fix(advice)],
    )
