"""Judges `helper-thread-drift` from a scheduler trace instead of a recording."""

from dataclasses import dataclass

from mpiwhy import wording
from mpiwhy.analysis.wakeups import MOST_CPUS, USUAL_ROUND_TRIP, share_lost_apart
from mpiwhy.logs.timehist import Trace, TracedThread, Turns
from mpiwhy.rules.context import MATERIAL_SHARE
from mpiwhy.rules.cpu.helper_thread_drift import NAME
from mpiwhy.rules.finding import Finding, Fix, Where

MOST_ROWS_OF_AN_EXCERPT = 500
FEWEST_TURNS_IN_AN_EXCERPT = 3
FEWEST_TURNS = 400
LEAST_TIME_SHARE = 0.02
LEAST_APART_SHARE = 0.2


@dataclass
class _Pair:
    caller: TracedThread
    helper: TracedThread
    turns: Turns

    @property
    def migrations(self) -> int:
        return self.caller.migrations + self.helper.migrations

    @property
    def apart_share(self) -> float:
        return min(1.0, max(self.turns.apart, self.migrations) / self.turns.count)

    @property
    def cost_s(self) -> float:
        if not (seconds := self.turns.seconds):
            return 0.0
        lost = share_lost_apart(self.turns.count / 2 / seconds, USUAL_ROUND_TRIP)
        return self.apart_share * lost * seconds


def is_excerpt(trace: Trace) -> bool:
    return trace.rows <= MOST_ROWS_OF_AN_EXCERPT


def _drifts(pair: _Pair, trace: Trace) -> bool:
    turns = pair.turns
    slices = pair.caller.slices_by_cpu.total() + pair.helper.slices_by_cpu.total()
    if turns.count < slices / 2 or turns.run_s > MOST_CPUS * turns.seconds:
        return False
    # Whoever cut an excerpt chose the rows that matter; a whole trace has bursts at every start.
    is_lasting = (
        turns.count >= FEWEST_TURNS_IN_AN_EXCERPT
        if is_excerpt(trace)
        else turns.count >= FEWEST_TURNS and turns.seconds >= LEAST_TIME_SHARE * trace.seconds
    )
    return is_lasting and pair.apart_share >= LEAST_APART_SHARE


def _whereabouts(thread: TracedThread) -> str:
    return f"{thread.name}[{thread.tid}] ran on {wording.numbered('CPU', thread.slices_by_cpu)}"


def _pairs(trace: Trace) -> list[_Pair]:
    pairs = []
    for tids, turns in trace.turns.items():
        threads = (trace.threads[tid] for tid in tids)
        caller, helper = sorted(threads, key=lambda thread: thread.tid != thread.pid)
        pairs.append(_Pair(caller, helper, turns))
    return pairs


def drift_in(trace: Trace) -> list[Finding]:
    if not (pairs := [pair for pair in _pairs(trace) if _drifts(pair, trace)]):
        return []
    worst = max(pairs, key=lambda pair: pair.cost_s)
    turns, pids = worst.turns, sorted({pair.caller.pid for pair in pairs})
    round_trip_us = 2e6 * turns.seconds / turns.count
    is_material = turns.seconds * worst.apart_share >= MATERIAL_SHARE * trace.seconds
    return [
        Finding(
            rule=NAME,
            severity="problem" if is_material or is_excerpt(trace) else "note",
            where=[Where(0, [], [])],
            summary="a helper thread runs on another core than its caller"
            + f", in {len(pids):,} processes" * (len(pids) > 1),
            cost_s=None if is_excerpt(trace) else round(worst.cost_s, 3),
            evidence={
                "caller": worst.caller.tid,
                "helper": worst.helper.tid,
                "pids": pids,
                "hand_offs_per_s": round(1e6 / round_trip_us) if round_trip_us else None,
                "round_trip_us": round(round_trip_us, 1),
                "apart_share": round(worst.apart_share, 2),
                "migrations": worst.migrations,
            },
            observations=[
                f"{_whereabouts(worst.caller)}, and its helper {_whereabouts(worst.helper)}.",
                f"They took {turns.count:,} turns, {round_trip_us:.0f} µs a round trip; they were "
                f"apart {wording.percent(turns.apart / turns.count)} of the time and migrated "
                f"{wording.count(worst.migrations, 'time')}.",
            ],
            why="A hand-off across cores wakes an idle CPU, and takes at least twice as long. "
            "A rank that is bound to a socket, or not at all, lets the kernel pull the two apart.",
            fixes=[
                Fix("If a rank has no other busy threads, bind it to a core: `--bind-to core`"),
                Fix("Pin only these two threads to one core, with taskset -p"),
            ],
        )
    ]
