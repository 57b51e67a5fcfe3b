"""Times a hand-off between two threads on this node, once the ranks have left its CPUs.

Waking an idle core takes from a few microseconds to tens of them, by CPU and hypervisor, and most
of that is booked as the threads' own run time. So their counters cannot tell it from work.
"""

import os
import threading
import time
from collections.abc import Iterable
from heapq import nlargest

from mpiwhy.agent.collectors.base import Collector
from mpiwhy.cpulist import parse_cpus
from mpiwhy.recording.records import RoundTrip, Row, Sample, Topology

FEWEST_SLEEPS = 1000
FEWEST_TRIPS, MOST_TRIPS = 20, 200
MOST_S = 0.01  # for each of the three timings
_GO_ON, _STOP = 1, 2


def cpus_of_a_pair_apart(processes: Iterable[list[Row]], topology: Topology) -> set[int]:
    """Where two threads of one process that both sleep often last ran, if on two cores."""
    for rows in processes:
        sleepers = [row for row in rows if row.sleeps > FEWEST_SLEEPS and row.cpu >= 0]
        cpus = {row.cpu for row in nlargest(2, sleepers, key=lambda row: row.sleeps)}
        if len(cpus) == 2 and not any(cpus <= parse_cpus(core) for core in topology.cores):
            return cpus
    return set()


def _answer(request: int, reply: int) -> None:
    while os.eventfd_read(request) == _GO_ON:
        os.eventfd_write(reply, _GO_ON)


def _median_trip_us(request: int, reply: int) -> float | None:
    trips: list[float] = []
    deadline = time.perf_counter() + MOST_S
    while len(trips) < MOST_TRIPS and (start := time.perf_counter()) < deadline:
        os.eventfd_write(request, _GO_ON)
        os.eventfd_read(reply)
        trips.append(time.perf_counter() - start)
    return sorted(trips)[len(trips) // 2] * 1e6 if len(trips) >= FEWEST_TRIPS else None


def _time_both_ways(request: int, reply: int, here: int, there: int) -> RoundTrip | None:
    own_mask, times_us = os.sched_getaffinity(0), []
    helper = threading.Thread(target=_answer, args=(request, reply), daemon=True)
    helper.start()
    try:
        os.sched_setaffinity(0, {here})
        times_us.append(_median_trip_us(reply, reply))  # answers itself, and so wakes nobody
        for cpu in (here, there):
            os.sched_setaffinity(helper.native_id or 0, {cpu})
            times_us.append(_median_trip_us(request, reply))
    finally:
        os.eventfd_write(request, _STOP)
        helper.join()
        os.sched_setaffinity(0, own_mask)
    own_us, together_us, apart_us = times_us
    if not (own_us and together_us and apart_us) or min(together_us, apart_us) <= 2 * own_us:
        return None
    # The interpreter's part: both threads' calls take turns on one core, and overlap on two.
    return RoundTrip(together_us - 2 * own_us, apart_us - own_us)


def time_round_trip(here: int, there: int) -> RoundTrip | None:
    """None if those CPUs are too busy or out of reach, or no thread can be started."""
    try:
        with open(os.eventfd(0), "rb") as request, open(os.eventfd(0), "rb") as reply:
            return _time_both_ways(request.fileno(), reply.fileno(), here, there)
    except (OSError, RuntimeError):
        return None


class WakeupCollector(Collector):
    what = "how long one thread takes to wake another"
    _cpus: set[int] | None = None

    def on_sample(self, sample: Sample) -> None:
        topology = self.context.node.topology
        self._cpus = self._cpus or cpus_of_a_pair_apart(sample.rows.values(), topology)

    def finish(self) -> None:
        may_time = self.table.has_outlived_the_ranks
        if may_time and self._cpus and (round_trip := time_round_trip(*self._cpus)):
            self.recorder.add(round_trip)
