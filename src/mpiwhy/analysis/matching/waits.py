"""What each rank of a job waits for at one moment."""

import re
from collections.abc import Callable
from functools import cache, cached_property, partial
from math import inf

from msgspec import Struct

from mpiwhy.analysis import thresholds
from mpiwhy.analysis.matching.collectives import Mismatch, first_mismatch
from mpiwhy.analysis.matching.communicators import Communicator, Member, Seat, communicators_of
from mpiwhy.analysis.matching.inside import inside_of
from mpiwhy.analysis.matching.messages import Match, Messages, is_buffered
from mpiwhy.model.matching import Calls, Place
from mpiwhy.model.run import Job, Rank, Run
from mpiwhy.recording.records.matching import ANY, CollectiveRun, Operation, PendingCall

_SYNCHRONOUS_SEND = re.compile(r"MPI_(S|Is)send")
# Beside the members of their communicator, these wait for a group that mpiwhy does not follow.
_WITH_OTHERS = re.compile(r"MPI_(Intercomm_create|Comm_(accept|connect|spawn))")
_REDUCES = re.compile("(?i)reduce|scan")
_HAS_DATA = re.compile("(?i)bcast|reduce|scan|gather|scatter|alltoall")


def is_mpi4pys_copy(place: Place) -> bool:
    """It reduces Python objects with messages, on a copy of the communicator. A script's own `Dup`
    has the script's line."""
    return place.call == "MPI_Comm_dup" and any("/mpi4py/" in f.file for f in place.frames[:1])


class Awaited(Struct, eq=False):
    """Ranks of which one or more must act. Many waits share one."""

    ranks: list[Rank]
    has_unknown: bool = False  # there are more


class Need(Struct, eq=False, gc=False):
    """One operation that a call waits for."""

    operation: Operation
    place: Place  # where it was begun
    match: Match
    communicator: Communicator | None = None
    member: Member | None = None
    awaited: Awaited | None = None  # if its partner is missing

    @property
    def cannot_end_alone(self) -> bool:
        """A library may buffer a send, or let a rank leave a collective call early."""
        is_synchronous = _SYNCHRONOUS_SEND.match(self.place.call)
        return self.operation.kind in ("receive", "probe") or bool(is_synchronous)

    @property
    def is_python_reduction(self) -> bool:
        is_of_a_script = any(not frame.file for frame in self.place.frames[:1])
        return bool(
            is_of_a_script and self.communicator and is_mpi4pys_copy(self.communicator.made_at)
        )

    @property
    def last_run(self) -> CollectiveRun | None:
        member = self.member if self.operation.kind == "collective" else None
        runs = member.calls.histories.get(member.own.history) if member else None
        return runs[-1] if runs else None

    @property
    def may_call_back(self) -> bool:
        """Its operator may be the program's own."""
        return bool(
            _REDUCES.search(self.place.call) and not (self.last_run and self.last_run.operator)
        )


class Wait(Struct, eq=False, gc=False):
    """Of one thread."""

    call: PendingCall
    place: Place
    needs: list[Need]

    @property
    def missing(self) -> list[Need]:
        return [need for need in self.needs if need.match is Match.MISSING]

    @property
    def may_call_back(self) -> bool:
        return any(need.may_call_back for need in self.needs)

    @property
    def is_partly_unknown(self) -> bool:
        return bool(self.call.unknown) or any(need.match is Match.UNKNOWN for need in self.needs)


def _is_over(run: Run, job: Job) -> bool:
    return run.has_ended or all(rank.gone_at for rank in job.ranks)


def _last_moment(run: Run, job: Job) -> float:
    """Before the job was torn down."""
    if not _is_over(run, job):
        return run.seen_until
    return min(max(r.gone_at or r.seen_until for r in job.ranks), run.interrupted_at or inf)


def _state_at(rank: Rank, moment: float, is_over: bool) -> Calls | None:
    process = rank.latest
    if still := process.still_calls:
        until = still.moved_at or rank.gone_at or rank.seen_until
        slack_s = thresholds.TEARDOWN_S if rank.gone_at else thresholds.SILENT_S
        is_present = until >= moment - slack_s and (is_over or not still.moved_at)
        if is_present and (still.since or 0.0) <= moment:
            return still
    return process.last_calls if (process.timestamps.finalize_left or inf) <= moment else None


class Standstill(Struct, eq=False, dict=True):
    """The ranks of a job that stand still, and those that are done."""

    job: Job
    at: float
    states: dict[Rank, Calls]
    _all_awaited: dict[tuple[Communicator, int | Seat], Awaited] = {}

    @cached_property
    def communicators(self) -> dict[int, Communicator]:
        return communicators_of(self.job, self.states)

    @cached_property
    def messages(self) -> Messages:
        return Messages()

    @cached_property
    def ended(self) -> set[Rank]:
        """Those in MPI_Finalize or past it, which send nothing more."""
        return {
            rank
            for rank, calls in self.states.items()
            if (rank.latest.timestamps.finalize_entered or inf) <= self.at
            and not any(call.operations for call in calls.state.pending)
        }

    @cached_property
    def mismatch_on(self) -> Callable[[Communicator], Mismatch | None]:
        return cache(partial(first_mismatch, ended=self.ended))

    @cached_property
    def mismatches(self) -> list[Mismatch]:
        return [*filter(None, map(self.mismatch_on, self.communicators.values()))]

    def _may_meet_anyway(self, communicator: Communicator) -> bool:
        """Some libraries pair collective calls by their function, whatever went before."""
        counts: dict[int, list[int]] = {}
        for member in communicator.members.values():
            runs, state = member.calls.histories.get(member.own.history), member.calls.state
            awaited = (state.operations[at] for call in state.pending for at in call.operations)
            if runs and any(
                o.kind == "collective" and o.communicator == member.position for o in awaited
            ):
                counts.setdefault(runs[-1].signature, []).append(member.own.calls)
        return any(len(each) == communicator.size or len(set(each)) > 1 for each in counts.values())

    @cached_property
    def met_anyway(self) -> set[Communicator]:
        return {m.communicator for m in self.mismatches if self._may_meet_anyway(m.communicator)}

    def _absent(self, communicator: Communicator, number: int) -> Awaited:
        """Once ranks have differed, their later calls are out of step, and any may be awaited."""
        members, mismatch = communicator.members, self.mismatch_on(communicator)
        is_out_of_step = mismatch and mismatch.number <= number
        ranks = [
            rank
            for seat, rank in communicator.ranks.items()
            if is_out_of_step or seat not in members or members[seat].own.calls <= number
        ]
        return Awaited(ranks, len(communicator.ranks) < communicator.size)

    def _awaited(self, communicator: Communicator, member: Member, operation: Operation) -> Awaited:
        is_collective, seat = operation.kind == "collective", member.seat_of(operation.peer)
        key = communicator, operation.number if is_collective else seat
        if not (found := self._all_awaited.get(key)):
            if is_collective:
                found = self._absent(communicator, operation.number)
            elif operation.peer == ANY:
                ranks = [r for (side, _), r in communicator.ranks.items() if side == seat[0]]
                found = Awaited(ranks, len(ranks) < (member.own.remote_size or member.own.size))
            else:
                peer = communicator.ranks.get(seat)
                found = Awaited([peer] if peer else [], not peer)
            self._all_awaited[key] = found
        return found

    def _need(self, calls: Calls, operation: Operation) -> Need:
        need = Need(operation, calls.place(operation.site), Match.UNKNOWN)
        if operation.communicator is None:
            return need
        own = calls.state.communicators[operation.communicator]
        communicator = need.communicator = self.communicators[own.identity]
        if communicator.is_ambiguous:
            return need
        member = need.member = communicator.members[own.side, own.rank]
        awaited = self._awaited(communicator, member, operation)
        if is_buffered(need.place):
            need.match = Match.FOUND
        elif operation.kind != "collective":
            need.match = self.messages.match_of(communicator, member, operation)
        elif communicator.has_sure_calls and (awaited.ranks or awaited.has_unknown):
            need.match = Match.MISSING
        elif communicator.has_sure_calls and not _WITH_OTHERS.match(need.place.call):
            need.match = Match.FOUND
        need.awaited = None if need.match is Match.FOUND else awaited
        return need

    @cached_property
    def waits(self) -> dict[Rank, list[Wait]]:
        """Of the ranks that have a thread in MPI, and have not ended."""
        return {
            rank: [
                Wait(
                    call,
                    calls.place(call.site),
                    [self._need(calls, calls.state.operations[at]) for at in call.operations],
                )
                for call in calls.state.pending
            ]
            for rank, calls in self.states.items()
            if calls.state.pending and rank not in self.ended
        }

    @property
    def uncompared(self) -> list[str]:
        """The awaited collective calls in which the ranks may name different amounts of data."""
        needs = (need for each in self.waits.values() for wait in each for need in wait.needs)
        calls = {need.place.call for need in needs if need.last_run and not need.last_run.datatype}
        return sorted(filter(_HAS_DATA.search, calls))

    @property
    def do_calls_match(self) -> bool:
        """Every rank is in MPI, some call has all its partners, and nothing is unknown. Without a
        deadlock, the others wait for calls that ought to end."""
        waits = [wait for each in self.waits.values() for wait in each]
        if len(self.waits) + len(self.ended) < max(len(self.job.ranks), self.job.size or 0):
            return False
        is_known = not any(wait.is_partly_unknown for wait in waits)
        if any(inside_of(r, each[0].place.call).runs_a_callback for r, each in self.waits.items()):
            return False
        return is_known and not self.mismatches and not all(wait.missing for wait in waits)


def standstill_of(run: Run, job: Job) -> Standstill | None:
    """None if no rank was known to wait when the job was last seen."""
    if not any(rank.latest.still_calls for rank in job.ranks):
        return None
    if all(rank.latest.timestamps.finalize_left for rank in job.ranks):
        return None
    moment, is_over = _last_moment(run, job), _is_over(run, job)
    states = {rank: state for rank in job.ranks if (state := _state_at(rank, moment, is_over))}
    has_waits = any(calls.state.pending for calls in states.values())
    return Standstill(job, moment, states) if has_waits else None


def mismatches_at_the_end(job: Job) -> list[Mismatch]:
    """Of a job whose ranks have all gone, well or not."""
    states = {rank: calls for rank in job.ranks if (calls := rank.latest.last_calls)}
    ended = {rank for rank in states if rank.latest.timestamps.finalize_entered}
    found = (first_mismatch(each, ended) for each in communicators_of(job, states).values())
    return [mismatch for mismatch in found if mismatch]
