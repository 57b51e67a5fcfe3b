"""# slow-io

Reading and writing files takes much of the run, or keeps other ranks waiting.

## What

A fifth of the run or more went into reading, writing, opening or locking files, through POSIX calls,
stdio or MPI-IO. That includes formatting numbers as text, the work of libraries such as HDF5, and
the time in which other ranks wait for all this. The finding names the file, the bytes, the size of a
request, and the ranks that do it. The cost is all of that time.

The `cause` tells where most of it went: `small-requests`, `formatting`, `flushing`, `opening`,
`locking`, or `volume` if the requests are large and there is simply much to move.

## Why

Each request costs a fixed time, which is long on a shared file system and longer if it must reach
the disk. Turning a number into text takes about a hundred times as long as copying it. And while
one rank writes for all, the others soon have to wait for it.

## Example

    for (i = 0; i < n; i++) fprintf(file, "%g\\n", a[i]);   /* slow */
    fwrite(a, sizeof *a, n, file);                         /* fixed */

## Fix safety

The fix is a change to the program or its input, so it is only advice. With fewer flushes or
checkpoints, more is lost if the job dies.

## References

- https://github.com/OPM/opm-simulators/issues/3510
"""

import os

from mpiwhy import wording
from mpiwhy.activities import Activity, activity_of
from mpiwhy.analysis import thresholds
from mpiwhy.analysis.memory_pressure import ranks_short_of_memory
from mpiwhy.analysis.time.account import Account
from mpiwhy.analysis.time.call_sites import describe, sites_of
from mpiwhy.analysis.time.files import CLOSE, LOCK, OPEN, READ, SYNC, WRITE, File, files_of
from mpiwhy.analysis.time.late_code import some_of
from mpiwhy.analysis.time.lateness import Lateness
from mpiwhy.libraries.stack_patterns import is_io_code, is_runtime_code
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.finding import Finding, Findings, Fix
from mpiwhy.rules.time.program import Costs, costs_of

_ACTIVITIES = (Activity.IN_IO, Activity.IN_MPI_IO, Activity.FORMATTING)
_ADVICE = {
    "small-requests": "Collect the data and {verb} it in large pieces{or_less}",
    "formatting": "Write less often, or in a binary format",
    "flushing": "Flush and sync less often",
    "opening": "Keep files open, or use fewer and larger ones",
    "locking": "Give each rank a file or a region of its own, so that none waits for a lock",
    "volume": "{Verb} less or less often{shared}, or use faster storage",
    "mapped": "Read the mapped files in order and in large pieces, or keep them on faster storage",
}
LONGEST_NAME = 60


def _mapped_s(account: Account, lateness: Lateness) -> float:
    """With memory to spare, paging is the first reading of a mapped file."""
    paging_s = account.mean.paging + lateness.reasons.paging
    return paging_s if paging_s and not ranks_short_of_memory(account.ranks) else 0.0


def _cost_s(account: Account, lateness: Lateness) -> float:
    return account.mean.io + lateness.reasons.io + _mapped_s(account, lateness)


def _cause(account: Account, file: File) -> str:
    formatting_s = sum(spending.formatting for spending in account.spendings)
    moving_s = file.seconds[READ] + file.seconds[WRITE]
    moving_s += sum(spending.in_io_libraries for spending in account.spendings)
    is_small = (file.request_bytes or 0) < thresholds.SMALL_REQUEST_BYTES
    seconds = {
        "small-requests" if is_small else "volume": moving_s,
        "formatting": formatting_s,
        "flushing": file.seconds[SYNC],
        "locking": file.seconds[LOCK],
    }
    # A file that is closed only a few times is then being written out.
    is_often = file.requests[OPEN] > thresholds.OFTEN_OPENED * len(file.rank_s)
    kind = "opening" if is_often else "volume"
    seconds[kind] = seconds.get(kind, 0.0) + file.seconds[OPEN] + file.seconds[CLOSE]
    return max(seconds, key=seconds.__getitem__)


def _slowest_file(account: Account) -> File:
    files = files_of(account)
    beside_s = sum(each.formatting + each.in_io_libraries for each in account.spendings)
    if beside_s > sum(file.all_s for file in files):
        files.sort(key=lambda file: -file.written_bytes - file.read_bytes)
    return files[0] if files else File("")


def _code(context: RuleContext, account: Account, rows: list[int]) -> list[str]:
    seconds: dict[str, float] = {}
    for timed in (account.timed[row] for row in some_of(rows)):
        calling = {use.frames[0].source for use in timed.site_uses() if use.frames}
        shares = {
            s: share
            for s, share in timed.script_shares().items()
            if s and s[-1].source not in calling
        }
        in_library = {
            stack: share for stack, share in shares.items() if any(map(is_io_code, stack))
        }
        for stack, share in (in_library or shares).items():
            line = describe(stack[-1])
            seconds[line] = seconds.get(line, 0.0) + share
    for site in () if seconds else sites_of(account, context.names, some_of(rows)):
        if activity_of(site.call) in _ACTIVITIES and site.frame and not is_runtime_code(site.frame):
            seconds[describe(site.frame)] = seconds.get(describe(site.frame), 0.0) + site.call_s
    least_s = thresholds.NAMED_CODE_SHARE * sum(seconds.values())
    return [
        line for line in sorted(seconds, key=lambda k: -seconds[k])[:2] if seconds[line] >= least_s
    ]


def _name(file: File) -> str:
    if not file.name:
        return "many files"
    return file.name if len(file.name) <= LONGEST_NAME else os.path.basename(file.name)


def _requests(file: File, who: str) -> str:
    done = [
        f"{word} {wording.size(size)}" if size else ""
        for word, size in (("read", file.read_bytes), ("wrote", file.written_bytes))
    ]
    count = file.requests[READ] + file.requests[WRITE]
    each = f" in {wording.count(count, 'request')} of {wording.size(file.request_bytes or 0)}"
    moved = (
        wording.series(filter(None, done)) + each
        if any(done)
        else f"made {wording.count(count, 'request')}"
    )
    others = [
        f"{word} it {wording.count(file.requests[kind], 'time')}"
        for word, kind in (("opened", OPEN), ("flushed", SYNC), ("locked", LOCK))
        if file.seconds[kind] + file.seconds[CLOSE] * (kind == OPEN)
        >= thresholds.NAMED_CODE_SHARE * file.all_s
        > 0
    ]
    return f"To and from {_name(file)}, {who} {wording.series([moved, *others], 'and')}."


def _observations(costs: Costs, file: File, who: str, code: list[str]) -> list[str]:
    account, found = costs.account, [_requests(file, who)]
    all_s = sum(split.io for split in account.splits) or 1.0
    for what, seconds in (
        ("Formatting numbers as text", sum(each.formatting for each in account.spendings)),
        ("The I/O library's own work", sum(each.in_io_libraries for each in account.spendings)),
    ):
        if seconds >= thresholds.NAMED_CODE_SHARE * all_s:
            found.append(f"{what} is {wording.percent(seconds / all_s)} of the time in I/O.")
    if costs.lateness.reasons.io >= thresholds.NAMED_CODE_SHARE * costs.worst_s:
        found.append("Other ranks wait meanwhile.")
    return [" ".join(found), *([f"It happens in {wording.series(code)}."] if code else [])]


def find(context: RuleContext) -> Findings:
    if not (costs := costs_of(context, _cost_s)):
        return
    account = costs.account
    is_mapped = _mapped_s(account, costs.lateness) > costs.worst_s / 2
    own_s = [split.paging if is_mapped else split.io for split in account.splits]
    least_s = max(own_s) / 2
    rows = [row for row, seconds in enumerate(own_s) if seconds >= least_s]
    culprits, file = costs.numbers(rows), _slowest_file(account)
    is_all = len(rows) == len(account.ranks) > 1
    who = "the ranks" if is_all else wording.numbered("rank", culprits)
    users = sorted(file.rank_s)
    using = "the ranks" if len(users) == len(account.ranks) > 1 else wording.numbered("rank", users)
    cause, code = _cause(account, file), [] if is_mapped else _code(context, account, rows)
    reads = file.read_bytes > file.written_bytes
    advice = _ADVICE["mapped" if is_mapped else cause].format(
        verb="read" if reads else "write",
        Verb="Read" if reads else "Write",
        or_less="" if reads else ", or write less often",
        shared="" if is_all or len(account.ranks) == 1 else ", let all ranks share it",
    )
    what = "reading mapped files" if is_mapped else "reading" if reads else "writing"
    faults = sum(account.timed[row].record.major_faults for row in rows)
    mapped = f"Pages were read from disk {faults:,} times, each for the first time."
    yield Finding(
        severity=costs.severity,
        where=costs.where,
        summary=f"{costs.share} of the run goes into {what} by {who if len(culprits) <= 2 or is_all else f'{len(culprits):,} ranks'}",
        cost_s=costs.cost_s,
        cause="volume" if is_mapped else cause,
        culprits=culprits,
        code=code,
        evidence={
            "file": None if is_mapped else file.name or None,
            "read_bytes": file.read_bytes,
            "written_bytes": file.written_bytes,
            "request_bytes": file.request_bytes and round(file.request_bytes),
            "io_s": round(account.mean.io, 3),
            "waiting_s": round(costs.lateness.reasons.io, 3),
        },
        observations=[mapped]
        if is_mapped
        else _observations(costs, file, using if users else who, code),
        fixes=[Fix(advice)],
    )


RULE = Rule(
    page=__doc__,
    symptoms="io, i/o, slow output, writing, reading, files, disk, checkpoint, dump, hdf5, mpi-io, "
    "lustre, nfs",
    tags={Tag.NOISY},
    yields_to={Tag.SPLIT},
    needs_metric="time_s.io",
    find=find,
)
