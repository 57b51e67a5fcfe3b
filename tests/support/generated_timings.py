"""A simulated program, and the records in which an agent would tell where its time went.

In each step every rank computes, waits for its partners, and then communicates for a fixed time.
"""

import random
from array import array
from bisect import bisect
from itertools import accumulate, pairwise, repeat
from operator import add, mul, sub
from typing import NamedTuple

from mpiwhy.activities import LEFT_UNIT_NS, Activity, SiteFlag
from mpiwhy.agent.timing import record as agent
from mpiwhy.probe import layout
from mpiwhy.recording import records
from mpiwhy.recording.records.timing import CODE_SAMPLE, IN_CALL, SITE_NUMBER, SITE_TOTALS

STEP_SITES = 16  # the steps use these in turn; the last step of a round has one of its own
_QUICK_CALLS = ("MPI_Isend", "MPI_Irecv", "write")
_SITES = STEP_SITES + 1 + len(_QUICK_CALLS)
_FUNCTIONS = ("compute_forces", "build_lists", "integrate", *(f"update_{n}" for n in range(21)))
_CODE_SHARES = (0.6, 0.15, 0.04, *[0.01] * 21)
# The probe's steps are linear within a doubling.
_LEFT_LIMITS = [0, *(LEFT_UNIT_NS / 1e9 * 2 ** (n // 8) * (1 + n % 8 / 8) for n in range(2, 255))]


class Program(NamedTuple):
    """Times are shares of what an ordinary rank computes in a step."""

    steps: int = 32  # of a round, which ends in a collective call
    rounds: int = 1  # all alike, so that short steps take no longer to simulate
    halo: bool = False  # the other steps wait only for the six neighbours in a periodic grid
    communication: float = 0.02
    message_bytes: int = 1 << 20
    step_noise: float = 0.005  # standard deviations
    rank_noise: float = 0.005
    slow_ranks: dict[int, float] = {}  # how many times as long each computes
    slow_nodes: dict[int, float] = {}  # likewise, by node number
    wandering: float = 1.0  # likewise for one rank, which is another in each step
    queued: float = 0.0002  # of the time, for which each rank waits for a CPU
    most_instants: int = layout.MAX_INSTANTS  # and no more than an agent keeps
    seed: int = 0


def _grid_strides(size):
    side = 1 << (size.bit_length() - 1) // 3
    return sorted({stride for stride in (1, side, side * side) if stride < size})


class Simulation:
    """Of `program` on `nodes` with `ranks` each, between two ages of the job."""

    def __init__(self, program, nodes, ranks, since, until):
        self.program, self.ranks, self.size = program, ranks, nodes * ranks
        self.since, self.until = since, until
        self._strides = _grid_strides(self.size) if program.halo else []
        self._bounds = self._simulate()
        self._round = self._bounds[-1][0]
        self._unit_s = (until - since) / program.rounds / self._round
        self._sites = [step % STEP_SITES for step in range(program.steps - 1)] + [STEP_SITES]
        self._fewer = agent.HUGE_JOB_FEWER if self.size > agent.HUGE_JOB_RANKS else 1

    def _simulate(self):
        """For each step, when each rank arrives at its call, and then when each leaves it."""
        program, size, chance = self.program, self.size, random.Random(self.program.seed)
        paces = [
            chance.gauss(1, program.rank_noise)
            * program.slow_ranks.get(rank, 1)
            * program.slow_nodes.get(rank // self.ranks, 1)
            for rank in range(size)
        ]
        draws = [chance.gauss(1, program.step_noise) for _ in range(4 * size + 1000)]
        bounds, left = [], [0.0] * size
        for step in range(program.steps):
            work = list(map(mul, paces, chance.choices(draws, k=size)))
            work[chance.randrange(size)] *= program.wandering
            came = list(map(add, left, work))
            if self._strides and step < program.steps - 1:
                others = [came[n:] + came[:n] for by in self._strides for n in (by, -by)]
                left = [at + program.communication for at in map(max, came, *others)]
            else:
                left = [max(came) + program.communication] * size
            bounds += [array("d", came), array("d", left)]
        return bounds

    def work_s(self, rank):
        """The truth, for a test to hold a result against."""
        bounds = [0.0, *(each[rank] for each in self._bounds)]
        return sum(map(sub, bounds[1::2], bounds[::2])) * self._unit_s * self.program.rounds

    def places(self):
        """The records that name the sites and the code."""
        in_step = ("MPI_Waitall", 0) if self._strides else ("MPI_Allreduce", SiteFlag.SPANS_ALL)
        calls = [in_step] * STEP_SITES + [("MPI_Allreduce", SiteFlag.SPANS_ALL)]
        calls += [(call, 0) for call in _QUICK_CALLS]
        names = [(f"exchange_{n}", "exchange.c") for n in range(_SITES)]
        names += [(name, "solver.c") for name in _FUNCTIONS[: agent.MOST_CODE // self._fewer]]
        for n, (function, source) in enumerate(names):
            for known in (("", "/app", ""), (function, "/app", f"/src/{source}:{10 * n + 10}")):
                yield records.Trace(n, (records.Frame(*known, 4096 + 512 * n),))
        for number, (call, flags) in enumerate(calls):
            yield records.CallSite(number, call, number, int(flags))

    def _instants(self, wall_s, until):
        """The first as an age, the period, and how far into its round each lies."""
        most = min(agent.INSTANTS_OF_A_NODE // self.ranks, agent.INSTANTS_OF_A_JOB // self.size)
        most = max(agent.FEWEST_INSTANTS, min(most, self.program.most_instants))
        period_ns = layout.FIRST_PERIOD_NS
        while (until - self.since) * 1e9 / period_ns >= most:
            period_ns *= 2
        first = self.since + -(round(wall_s * 1e9) + round(self.since * 1e9)) % period_ns / 1e9
        period_s, round_s = period_ns / 1e9, self._round * self._unit_s
        count = int((until - first) // period_s) + 1
        return (
            first,
            period_s,
            [(first - self.since + n * period_s) % round_s for n in range(count)],
        )

    def _site_totals(self, spans, rounds):
        """`spans` are the lengths of a round's gaps and calls, in turn."""
        calls, call_s, gap_s = [0] * _SITES, [0.0] * _SITES, [0.0] * _SITES
        for site, gap, call in zip(self._sites, spans[::2], spans[1::2], strict=True):
            calls[site] += 1
            gap_s[site] += gap
            call_s[site] += call
        calls[-3:] = *[self.program.steps * max(1, 2 * len(self._strides))] * 2, 1
        size, ns = self.program.message_bytes, rounds * 1e9
        counts = [round(each * rounds) for each in calls]
        return b"".join(
            SITE_TOTALS.pack(count, int(call * ns), int(gap * ns), count, count * size)
            for count, call, gap in zip(counts, call_s, gap_s, strict=True)
        )

    def _mpi_shares(self, bounds, spans, seconds):
        parts, shares = agent.PARTS // self._fewer, []
        before = [0.0, *accumulate(map(mul, spans, [0, 1] * self.program.steps))]
        for part in range(parts + 1):
            rounds, at = divmod(seconds * part / parts, bounds[-1])
            span = bisect(bounds, at) - 1
            shares.append(rounds * before[-1] + before[span] + span % 2 * (at - bounds[span]))
        return bytes([round(255 * (b - a) * parts / seconds) for a, b in pairwise(shares)])

    def timings(self, node, boot, wall_s, until, threads=1, confined=False):
        """Of a node's ranks up to the age `until`. At age 0 its clocks read `boot` and `wall_s`."""
        until = min(until, self.until)
        first, period_s, instants = self._instants(wall_s, until)
        seconds, found = until - self.since, []
        states = bytes([0, *(site + call for site in self._sites for call in (0, IN_CALL))])
        states += states[-1:]
        numbers = b"".join(map(SITE_NUMBER.pack, range(_SITES)))
        before = bytes([STEP_SITES, *range(STEP_SITES), *[STEP_SITES] * len(_QUICK_CALLS)])
        in_step = range(self.program.steps)[-1 if self._strides else 0 :][: layout.MAX_STEPS]
        for local in range(self.ranks):
            rank = node * self.ranks + local
            bounds = [0.0, *[each[rank] * self._unit_s for each in self._bounds]]
            spans, rounds = list(map(sub, bounds[1:], bounds)), seconds / bounds[-1]
            ends = [*bounds, bounds[-1]]  # against rounding
            at = list(map(bisect, repeat(bounds), instants))
            left = map(sub, map(ends.__getitem__, at), instants)
            spent_s = [0.0] * len(Activity)
            spent_s[Activity.WORKING] = work_s = rounds * sum(spans[::2])
            spent_s[Activity.IN_MPI] = seconds - work_s
            queued = 1 - 1 / threads if confined else self.program.queued
            shares = self._mpi_shares(bounds, spans, seconds)
            code = enumerate(_CODE_SHARES[: agent.MOST_CODE // self._fewer], _SITES)
            neighbours = {(rank + n) % self.size for by in self._strides for n in (by, -by)}
            timing = records.Timing(
                process=local,
                since=boot + self.since,
                until=boot + until,
                spent_s=spent_s,
                off_cpu_s=[queued * each for each in spent_s],
                queued_s=queued * seconds,
                preempted_s=queued * work_s,
                other_threads_cpu_s=(threads - 1) * (1 - queued) * seconds,
                site_numbers=numbers,
                site_totals=self._site_totals(spans, rounds),
                sites_before=before,
                neighbours=sorted(neighbours),
                files=[
                    records.FileUse("/data/input", 4096, 0, [1, 0, 1, 1, 0, 0], [1e-5] * 6, 0),
                    records.FileUse(
                        f"/data/out.{rank}", 0, 1 << 20, [0, 1, 1, 1, 0, 0], [1e-5] * 6, 0
                    ),
                ],
                read_bytes=4096,
                written_bytes=1 << 20,
                first_instant=boot + first,
                period_s=period_s,
                instant_sites=bytes(map(states.__getitem__, at)),
                instant_left=bytes(map(bisect, repeat(_LEFT_LIMITS), left)),
                wall_offset_s=wall_s - boot,
                steps=[boot + self.since + bounds[2 * step + 2] for step in in_step],
                mpi_shares=shares,
                io_shares=bytes(len(shares)),
                code_samples=b"".join(
                    [CODE_SAMPLE.pack(n, int(1e6 * work_s * share), 0) for n, share in code]
                ),
                sampled_s=work_s,
            )
            found.append(timing)
        return found
