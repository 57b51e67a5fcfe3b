"""In which code the late ranks spent the time that the others waited."""

from collections import defaultdict
from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from mpiwhy.activities import SLEEP
from mpiwhy.analysis import thresholds
from mpiwhy.analysis.time.account import Account
from mpiwhy.analysis.time.call_sites import Names, describe, function_of, line_of
from mpiwhy.analysis.time.lateness import Lateness
from mpiwhy.libraries.stack_patterns import is_io_code, is_runtime_code
from mpiwhy.model.timing import SiteUse
from mpiwhy.recording.records import Frame

MOST_RANKS, MOST_NAMED = 64, 3


class Hotspot(Struct):
    text: str  # such as `solve at solver.c:88`
    share: float  # of the time in question
    is_theirs_alone: bool = False  # the other ranks hardly spend any there
    is_between_calls: bool = False  # then `text` begins with "between"
    is_of_all_work: bool = False  # and not known to be that which made the ranks late


class _Profile:
    """Seconds by function, as a mean over some ranks; each function with its hottest line."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._lines: defaultdict[str, defaultdict[str, float]] = defaultdict(
            lambda: defaultdict(float)
        )

    def add(self, frame: Frame | None, seconds: float) -> None:
        if frame and seconds > 0:
            # A script's own lines are not in any function, so each stands for itself.
            name = describe(frame) if frame.function == "<module>" else function_of(frame)
            name = name if frame.function else name.partition("+")[0]
            self.seconds[name] += seconds
            self._lines[name][
                describe(frame) if frame.function else f"{name}, which has no names"
            ] += seconds

    def text_of(self, name: str) -> str:
        return max(self._lines[name], key=self._lines[name].__getitem__)


def some_of(rows: list[int]) -> list[int]:
    return rows[:: max(1, len(rows) // MOST_RANKS)]


def _script_profile(account: Account, rows: list[int]) -> _Profile:
    profile, sampled = _Profile(), some_of([row for row in rows if account.timed[row].scripts])
    for row in sampled:
        timed, by_line = account.timed[row], defaultdict[Frame, float](float)
        for frames, share in timed.script_shares().items():
            if frames and not any(map(is_io_code, frames)):
                by_line[frames[-1]] += share * (timed.until - timed.since)
        calling = {use.frames[0].source: use for use in timed.site_uses() if use.frames}
        # A line that calls MPI may compute too, but the spells of sampling cannot tell how long.
        own = {frame: s for frame, s in by_line.items() if frame.source not in calling} or by_line
        spending = account.spendings[row]
        scale = (spending.compute + spending.asleep) / (sum(own.values()) or 1.0)
        for frame, seconds in own.items():
            profile.add(frame, scale * seconds / len(sampled))
    return profile


def _native_profile(account: Account, names: Names, rows: list[int]) -> _Profile:
    profile, rows = _Profile(), some_of(rows)
    for row in rows:
        timed = account.timed[row]
        scale = account.spendings[row].compute / (timed.record.sampled_s or 1.0) / len(rows)
        for frames, seconds, _ in timed.code():
            if frames and not is_runtime_code(frames[0]):
                profile.add(names.frame(frames), scale * seconds)
        for use in timed.site_uses():
            if use.call == SLEEP and use.frames and not is_runtime_code(use.frames[0]):
                profile.add(names.frame(use.frames), use.call_s / len(rows))
    return profile


def _late_profile(account: Account, names: Names, rows: list[int]) -> _Profile:
    """Of the samples that were taken while other ranks waited."""
    profile = _Profile()
    for row in some_of(rows):
        for frames, _, late_s in account.timed[row].code():
            if frames and not is_runtime_code(frames[0]):
                profile.add(names.frame(frames), late_s)
    all_s = sum(account.timed[row].record.sampled_s for row in some_of(rows))
    is_enough = sum(profile.seconds.values()) >= thresholds.LATE_SAMPLES_SHARE * all_s
    return profile if is_enough else _Profile()


def _surplus(own: _Profile, usual: _Profile) -> list[Hotspot]:
    more = {name: seconds - usual.seconds[name] for name, seconds in own.seconds.items()}
    total_s = sum(seconds for seconds in more.values() if seconds > 0)
    return [
        Hotspot(
            own.text_of(name),
            more[name] / total_s,
            usual.seconds[name] < thresholds.SERIAL_OTHERS_SHARE * own.seconds[name],
        )
        for name in sorted(more, key=more.__getitem__, reverse=True)[:MOST_NAMED]
        if total_s and more[name] >= thresholds.NAMED_CODE_SHARE * total_s
    ]


def _place(use: SiteUse, names: Names) -> str:
    frame = names.frame(use.frames)
    if line := line_of(frame):
        return f"{use.call} at {line}"
    return f"{use.call} in {frame.function}" if frame and frame.function else use.call


def _gaps(
    account: Account, names: Names, rows: list[int]
) -> tuple[dict[str, float], dict[str, str]]:
    """By the call that ends them: their mean time, and the MPI call that they follow."""
    seconds: defaultdict[str, float] = defaultdict(float)
    follows, rows = {}, some_of(rows)
    for timed in (account.timed[row] for row in rows):
        uses = timed.site_uses()
        for use, before in zip(uses, timed.record.sites_before, strict=True):
            place = _place(use, names)
            seconds[place] += use.gap_s / len(rows)
            follows[place] = _place(uses[before], names) if before < len(uses) else "MPI_Init"
    return seconds, follows


def _between_calls(
    account: Account, names: Names, rows: list[int], others: list[int]
) -> list[Hotspot]:
    """All that is known where the kernel forbids sampling."""
    (own_s, follows), (usual_s, _) = _gaps(account, names, rows), _gaps(account, names, others)
    more = {place: seconds - usual_s[place] for place, seconds in own_s.items()}
    if not (total_s := sum(seconds for seconds in more.values() if seconds > 0)):
        return []
    last = max(more, key=more.__getitem__)
    first = follows[last]
    text = f"between two calls of {last}" if first == last else f"between {first} and {last}"
    is_alone = usual_s[last] < thresholds.SERIAL_OTHERS_SHARE * own_s[last]
    return [Hotspot(text, more[last] / total_s, is_alone, is_between_calls=True)]


def _is_telling(account: Account, rows: list[int], profile: _Profile) -> bool:
    """Samples of an interpreter, or too few, say less than the calls around them."""
    spendings = (account.spendings[row] for row in some_of(rows))
    working_s = fmean(each.compute + each.asleep for each in spendings)
    return sum(profile.seconds.values()) >= thresholds.NAMED_CODE_SHARE * working_s


def late_code(account: Account, names: Names, lateness: Lateness) -> list[Hotspot]:
    """The largest first."""
    culprits, is_steady = lateness.culprits, lateness.is_steady
    others = lateness.others if is_steady else []
    if (own := _script_profile(account, culprits)).seconds:
        found = _surplus(own, _script_profile(account, others))
    elif not _is_telling(account, culprits, own := _native_profile(account, names, culprits)):
        found = []
    elif not is_steady and (late := _late_profile(account, names, culprits)).seconds:
        return _surplus(late, _Profile())
    else:
        found = _surplus(own, _native_profile(account, names, others))
    found = found or _between_calls(account, names, culprits, others)
    return [replace(each, is_of_all_work=not is_steady) for each in found]


def paging_code(account: Account, names: Names, rows: list[int]) -> list[str]:
    """Samples of CPU time do not show where a rank waits, but the calls around it do."""
    return [f"the code {each.text}" for each in _between_calls(account, names, rows, [])]
