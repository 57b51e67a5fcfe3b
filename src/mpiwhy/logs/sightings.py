"""Finds the lines of a log that match a row of the table of messages, in bounded memory."""

import re
from collections import Counter
from functools import cache
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from mpiwhy import wording
from mpiwhy.libraries.message_table import (
    Role,
    Row,
    compiled,
    compiled_for_wrapping,
    mark_of,
    signal_named,
    table,
)
from mpiwhy.logs.lines import BlockBuffer
from mpiwhy.logs.log_lines import LogLines

_CONTEXT_BYTES = 1 << 16
_MOST_MATCHES = 512  # of one pattern; later ones are not looked for
_MOST_MISSES = 20  # in a block, of one pattern on lines that differ only in their figures
_MOST_RANKS = 1 << 12
_LONGEST_FIELD = 200
# Without these, a large log has few different words in which to look for the marks.
_FIGURES = b"0123456789abcdef.+-"
# A job has gone on after a message if this many lines follow that are not of a kind with which
# failures are reported: indented lines, stacks, rules, and sentences of a help text.
_LINES_OF_PROGRESS = 10
_PART_OF_A_REPORT = re.compile(
    r"$|[\s\[#=*-]|srun|slurm|Traceback|\S+\(\d+\)\.*:|\S+ +[0-9A-F]{16} |(?:[^\d\s]+ +){7}|.*NCCL"
)
# What a program may have said of an error just before it gave up. It is only ever quoted.
_OWN_ERROR = (
    r"^(?!srun|slurm|\[mpiexec|\[proxy|=|Error termination"
    r"|.*(?:MPI_ABORT|MPI_Abort|RTE_ERROR_LOG|PMIX ERROR|MPT ERROR))"
    r"(?P<said>.*(?:\b(?:ERROR|(?i:fatal)|[Ee]rror(?=:| in | while )|[Cc]annot|[Cc]ould not"
    r"|[Uu]nable to|illegal value|not found|No such file)\b).*)"
)
# Open MPI's help texts stand below a rule, and are wrapped.
_RULE = "-" * 20
_REST_OF_A_SENTENCE = r"\A.*[\w,]\n(?P<rest_of_sentence>[a-z](?:.*[\w,]\n){0,2}?.*?[.:])(?:\s|$)"


class Sighting(Struct, kw_only=True):
    """The lines of one row that tell of the same signal or error."""

    row: Row
    role: Role
    place: int  # of the first line; it grows through the log
    line: str
    fields: dict[str, str]
    ranks: set[int] = set()
    hosts: set[str] = set()
    went_on_at: int | None = None  # where the job is seen to have gone on after the last line

    def add_writers(self, ranks: set[int], host: str | None) -> None:
        """A launcher reports the rank that ended first, and then those that it ended itself."""
        if (self.ranks and self.role == "report") or len(self.ranks) >= _MOST_RANKS:
            return
        if ranks and host and self.role == "report":
            self.hosts.clear()
        self.ranks |= ranks
        self.hosts |= {host} if host else set()

    def was_survived_before(self, place: int) -> bool:
        return self.went_on_at is not None and self.went_on_at < place


class _Search(NamedTuple):
    word: bytes  # each of these three is slower to look for than the one before, and more exact
    kind: bytes
    mark: bytes
    pattern: str
    row: Row


@cache
def _searches() -> list[_Search]:
    searches = []
    for row in table().messages.values():
        for pattern in row.patterns if row.role != "noise" else ():
            mark = mark_of(pattern).encode()
            kind = mark.translate(None, _FIGURES)
            word = max(kind.split(), key=len, default=b"")
            searches.append(_Search(word, kind, mark, pattern, row))
    return searches


def _ranks(listed: str) -> set[int]:
    ranks: set[int] = set()
    for first, last in re.findall(r"(\d{1,8})(?:-(\d{1,8}))?", listed):
        ranks.update(range(int(first), int(last or first) + 1)[: _MOST_RANKS - len(ranks)])
    return ranks


def _fields(row: Row, match: re.Match[str], before: list[str], text: str) -> dict[str, str]:
    """Of two groups with one name, the earlier counts."""
    matches = [match, *(compiled_for_wrapping(each).search(text) for each in row.details)]
    if before and before[0].strip().startswith(_RULE):
        matches.append(compiled(_REST_OF_A_SENTENCE).search(text))
    earlier = (*row.details_before, *([_OWN_ERROR] if row.quotes_the_program else []))
    matches += (compiled(each).search(line) for each in earlier for line in before)
    groups = (group for each in matches[::-1] if each for group in each.groupdict().items())
    return {name: wording.shorten(said.strip(), _LONGEST_FIELD) for name, said in groups if said}


def _role(row: Row, fields: dict[str, str]) -> Role:
    if any(compiled(each).search(fields.get("error", "")) for each in row.echo_if):
        return "echo"
    signal = None if row.why else table().signals.get(fields.get("signal", ""))
    return signal.role if signal else row.role


def _went_on_at(lines: LogLines, at: int) -> int | None:
    progress = (n for n in lines.after(at) if not _PART_OF_A_REPORT.match(lines[n].text))
    return next(islice(progress, _LINES_OF_PROGRESS - 1, None), None)


class Spotter:
    def __init__(self) -> None:
        self._blocks = BlockBuffer()
        self._before = b""
        self._held = b""  # until the lines after it have come
        self._place = 0
        self._matches: Counter[str] = Counter()
        self._sightings: dict[tuple[str, str, bytes], Sighting] = {}

    def feed(self, data: bytes) -> None:
        if block := self._blocks.add(data):
            self._advance(block)

    def finish(self) -> list[Sighting]:
        """In the order of the log."""
        self._advance(self._blocks.rest())
        self._advance(b"")
        return sorted(self._sightings.values(), key=lambda each: each.place)

    def _advance(self, following: bytes) -> None:
        text, self._held = self._held, following
        if not text:
            return
        kinds = b" ".join(set(text.translate(None, _FIGURES).split(b"\n")))
        words = b" ".join(set(kinds.split()))
        wanted = (s for s in _searches() if self._matches[s.pattern] < _MOST_MATCHES)
        if likely := [s for s in wanted if s.word in words and s.kind in kinds and s.mark in text]:
            lines = LogLines(self._before, text, following[:_CONTEXT_BYTES])
            hits = [hit for search in likely for hit in self._hits(search, lines)]
            for at, row, match in sorted(hits, key=lambda hit: hit[0]):
                self._note(row, lines, at, match)
            self._place += len(lines.own)
        else:
            self._place += text.count(b"\n")
        self._before = text[-_CONTEXT_BYTES:]

    def _hits(self, search: _Search, lines: LogLines) -> list[tuple[int, Row, re.Match[str]]]:
        hits = []
        misses: Counter[bytes] = Counter()
        for at in lines.holding(search.mark):
            kind = lines.quoted(at).encode().translate(None, _FIGURES)
            if misses[kind] == _MOST_MISSES:
                continue
            text = lines[at].text.strip()
            is_a_command = text.startswith(("+ ", "++ "))  # as `set -x` shows it
            if is_a_command or not (match := compiled(search.pattern).search(text)):
                misses[kind] += 1
                continue
            hits.append((at, search.row, match))
            self._matches[search.pattern] += 1
            if self._matches[search.pattern] == _MOST_MATCHES:
                break
        return hits

    def _note(self, row: Row, lines: LogLines, at: int, match: re.Match[str]) -> None:
        before, text = lines.lines_before(at), lines.text_from(at)
        if before and before[0].strip().startswith(row.unless_after):
            return
        if any(compiled(each).search(text) for each in row.unless_before):
            return
        fields = _fields(row, match, before, text)
        if signal := signal_named(fields.get("signal", "")):
            fields["signal"] = signal
        error = fields.get("error", "").encode().translate(None, _FIGURES)
        start = self._place - lines.own.start
        new = Sighting(
            row=row, role=_role(row, fields), place=start + at, line=lines.quoted(at), fields=fields
        )
        seen = self._sightings.setdefault((row.key, fields.get("signal", ""), error), new)
        seen.fields = fields | seen.fields
        went_on_at = _went_on_at(lines, at)
        seen.went_on_at = went_on_at and start + went_on_at
        rank = lines[at].rank
        ranks = _ranks(fields.get("ranks", "" if rank is None else str(rank)))
        seen.add_writers(ranks, fields.get("host") or lines[at].host)
