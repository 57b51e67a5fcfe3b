"""What a thread did in a stretch of time: ran, queued, worked or spun."""

from msgspec import Struct

from mpiwhy.cpulist import parse_cpus
from mpiwhy.libraries import thread_pools
from mpiwhy.model.run import Cpus, Rank
from mpiwhy.model.thread import Thread
from mpiwhy.recording.records import Row

# Closer together than this, polls leave no room for work between them.
TIGHT_POLL_US = 5
# A looser loop waits too if it gets on about once a time slice, which is when its peer has run.
LOOSE_POLL_US = 200
YIELD_CPU_US = 1.0
IDLE_PASS_US = 20
FEWEST_CODE_SAMPLES = 20
# A library that yields while it waits does so every few microseconds.
SPIN_BETWEEN_YIELDS_US = 50
MINOR_SPIN = 0.25  # of all spinning
# Threads that the timer preempts run for milliseconds; shorter slices end in a sleep.
HAND_OFF_SLICE_US = 500


class Usage(Struct, eq=False, gc=False):
    """Times are shares of the stretch, so a sum over threads is a number of CPUs."""

    rank: Rank
    thread: Thread
    cpus: Cpus
    last_cpu: int
    run: float
    queue: float
    slices_per_s: float
    yields_per_s: float
    mpi_spin: float  # the part of `run` that polled in MPI, or between polls
    unyielding_spin: float  # of `mpi_spin`: in calls that never yield, whatever other calls do
    demand: float  # run and queue

    @property
    def wakeups_per_s(self) -> float:
        return max(0.0, self.slices_per_s - self.yields_per_s)


def _mpi_spin_share(before: Row, after: Row, asleep: float) -> float:
    """Of the time that the thread ran, from where the agent found it."""
    watched = after.watched_ms - before.watched_ms
    waiting = after.waiting_ms - before.waiting_ms
    polling = after.polling_ms - before.polling_ms
    resting = after.resting_ms - before.resting_ms
    if watched <= resting:
        return 0.0
    if polling:
        between_polls_us = (after.run_us - before.run_us) * polling / (watched - resting)
        paced_by_slices = after.calls - before.calls > (after.slices - before.slices) / 4
        gap_us = LOOSE_POLL_US if paced_by_slices else TIGHT_POLL_US
        if between_polls_us < gap_us * (after.empty_polls - before.empty_polls):
            waiting += polling
    # A sleep that the probe does not see may have been inside MPI, and is no spinning.
    unseen_sleep = max(0.0, asleep * watched - resting)
    awake = watched - resting - unseen_sleep
    return max(0.0, min((waiting - unseen_sleep) / awake, 1.0)) if awake > 0 else 0.0


def usage_between(rank: Rank, thread: Thread, before: Row, after: Row, seconds: float) -> Usage:
    run = (after.run_us - before.run_us) / 1e6 / seconds
    queue = (after.queue_us - before.queue_us) / 1e6 / seconds
    if run < 0 or queue < 0:
        run, queue = max(0.0, run), max(0.0, queue)
    if run + queue > 1:  # the kernel books a wait when it ends, so it can spill over
        run, queue = min(run, 1.0), max(0.0, 1 - run)
    spin, unyielding, total = 0.0, 0.0, thread.total
    if total.waiting_ms or total.polling_ms:
        first, last = (before, after) if after.watched_ms > before.watched_ms else (Row(), total)
        spin = _mpi_spin_share(first, last, 1 - run - queue)
        if not rank.yields_when_idle:
            waiting = max(last.waiting_ms - first.waiting_ms, 1)
            unyielding = min((last.unyielding_ms - first.unyielding_ms) / waiting, 1.0)
        elif after.yields - before.yields > max(0, after.calls - before.calls) / 4:
            # It yields on every idle pass, so a long time between yields went into copying.
            spin = min(
                spin, (after.yields - before.yields) * IDLE_PASS_US / (run * seconds * 1e6 + 1)
            )
    elif not total.watched_ms and total.mpi_samples:  # it has no probe
        spin = total.mpi_samples / (total.mpi_samples + total.code_samples)
    return Usage(
        rank,
        thread,
        parse_cpus(after.cpus or total.cpus),
        after.cpu,
        run,
        queue,
        (after.slices - before.slices) / seconds,
        (after.yields - before.yields) / seconds,
        run * spin,
        run * spin * unyielding,
        run + queue,
    )


def code_spin_shares(threads: list[Thread]) -> dict[tuple[thread_pools.Pool, bool], float]:
    """By pool and main thread or not: how much of the time outside MPI was in a spin loop."""
    counts: dict[tuple[thread_pools.Pool, bool], list[int]] = {}
    for thread in threads:
        if thread.total.code_samples:
            tally = counts.setdefault((thread.pool, thread.main), [0, 0])
            tally[0] += thread.total.spin_samples
            tally[1] += thread.total.code_samples
    return {
        kind: spin / seen for kind, (spin, seen) in counts.items() if seen >= FEWEST_CODE_SAMPLES
    }


def yield_cpu(usage: Usage) -> float:
    """The part of `run` that went into the yields themselves."""
    return min(usage.run - usage.mpi_spin, usage.yields_per_s * YIELD_CPU_US / 1e6)


def spin_without_yielding(usages: list[Usage]) -> float:
    """In CPUs. Frequent yields excuse only the calls in which they happen."""
    spin = sum(usage.mpi_spin for usage in usages)
    yields = sum(usage.yields_per_s for usage in usages if usage.mpi_spin or usage.thread.main)
    if spin * 1e6 > SPIN_BETWEEN_YIELDS_US * yields:
        return spin
    return sum(usage.unyielding_spin for usage in usages)


def spins_without_yielding(usages: list[Usage]) -> bool:
    return spin_without_yielding(usages) > MINOR_SPIN * sum(usage.mpi_spin for usage in usages)


def hands_off(usage: Usage) -> bool:
    return (
        usage.wakeups_per_s * HAND_OFF_SLICE_US > usage.run * 1e6 and not usage.thread.pool.computes
    )


def sleeps_between_tasks(usage: Usage) -> bool:
    """Such a pool switches often, and does not spin."""
    return (
        usage.thread.pool.computes
        and usage.thread.sleeps_often
        and usage.slices_per_s * HAND_OFF_SLICE_US / 2 > usage.run * 1e6
    )
