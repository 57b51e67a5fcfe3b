"""Finds the test that started each job."""

import re
from bisect import bisect_left, bisect_right
from functools import lru_cache
from itertools import accumulate

from mpiwhy.model.build.nodes import ends_in
from mpiwhy.model.run import Job
from mpiwhy.recording.reader import Stream
from mpiwhy.recording.records import Ancestor, CtestEntry, Named, Process, ProcessId

SLACK_S = 0.3  # CTest can queue for a CPU before it starts a test or writes its entry
SAME_LENGTH_S = 0.05
LONGER_S = 1.0  # a process that lived this much longer than an entry says is another test


@lru_cache(maxsize=256)
def _words(text: str) -> frozenset[str]:
    """Without their directories."""
    return frozenset(re.findall(r'[^\s"/]+(?![^\s"])', text))


def _mismatch(entry: CtestEntry, argv: list[str], seconds: float | None) -> tuple[bool, int, float]:
    """An exec may have replaced the command, and several tests may share one."""
    program, _, arguments = entry.command[1:].partition('"')
    words, quoted = _words(" ".join(argv)), "".join(f' "{word}"' for word in argv[1:])
    is_same = arguments == quoted and bool(arguments or _words(program) == words)
    shared = _words(entry.command) & words
    difference_s = 0.0 if seconds is None else abs(entry.seconds - seconds)
    # Among equal commands the log's order is surer than a length, and one wrong pick spoils many.
    return not is_same, -len(shared), max(difference_s, SLACK_S if is_same else SAME_LENGTH_S)


def _match(
    entries: list[CtestEntry], tests: list[Ancestor | Process], gone: dict[ProcessId, float]
) -> dict[ProcessId, str]:
    """Of one CTest. `entries` are in the order in which their tests ended."""
    written_by = [entry.at for entry in entries]
    earliest = [*accumulate((e.since - e.seconds for e in reversed(entries)), min)][::-1]
    names: dict[ProcessId, str] = {}
    taken: set[int] = set()
    for test in sorted(tests, key=lambda each: gone.get(each.id, float("inf"))):
        started = test.id[1]
        seconds = gone[test.id] - started if test.id in gone else None
        near = range(bisect_left(written_by, started), bisect_right(earliest, started + SLACK_S))
        fits = {
            at: _mismatch(entry, test.argv, seconds)
            for at in near
            if at not in taken
            and (entry := entries[at]).since - SLACK_S <= started + entry.seconds
            and started + entry.seconds <= entry.at + SLACK_S
        }
        best = min(fits, key=fits.__getitem__, default=None)
        # A test that never ended has no entry, and must not take its neighbour's.
        if best is not None and seconds is not None and seconds < entries[best].seconds + LONGER_S:
            taken.add(best)
            names[test.id] = entries[best].name
    return names


def _names(home: Stream, processes: dict[ProcessId, Ancestor | Process]) -> dict[ProcessId, str]:
    entries: dict[ProcessId | None, list[CtestEntry]] = {}
    for entry in home.all(CtestEntry):
        entries.setdefault(entry.ctest, []).append(entry)
    tests: dict[ProcessId | None, list[Ancestor | Process]] = {}
    for process in processes.values():
        tests.setdefault(process.parent, []).append(process)
    gone = ends_in(home)
    names = {each.id: each.name for each in home.all(Named) if each.is_inferred}
    for ctest, logged in entries.items():
        names |= _match(logged, tests.get(ctest, []), gone)
    return names | {each.id: each.name for each in home.all(Named) if not each.is_inferred}


def name_jobs(jobs: list[Job], home: Stream) -> None:
    """The innermost driver has the finest name. `home` is the launch node's file."""
    if not home.all(Named) and not home.all(CtestEntry):
        return
    seen: list[Ancestor | Process] = [*home.all(Ancestor), *home.all(Process)]
    processes = {each.id: each for each in seen}
    names = _names(home, processes)
    for job in jobs:
        local = (rank.process.id for rank in job.ranks if rank.node.is_launch_node)
        at = next(local, job.launcher_id)
        for _ in processes:  # a damaged recording could have a cycle
            if at is None or at in names:
                break
            at = processes[at].parent if at in processes else None
        job.test = names.get(at) if at else None
