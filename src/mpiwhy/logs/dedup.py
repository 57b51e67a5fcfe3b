"""Counts the repeats of each message in a log as it streams by, in bounded memory, and holds them
back from a console. The counting of lines is done in C, a block at a time."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from heapq import nlargest
from itertools import compress

from msgspec import Struct, field

from mpiwhy.logs.fields import SHAPE, Template, TemplateCache, has_words, without_label
from mpiwhy.logs.labels import LineJoiner
from mpiwhy.logs.lines import BLOCK, BlockBuffer, without_controls
from mpiwhy.recording.records import Log, Message

KEPT_MESSAGES = 20
# In a log of endless variety, only this many of a block's rare shapes are searched.
_RARE_SHAPES = 12
MOST_BYTES = 28 << 20
MOST_MESSAGES = 10_000
MOST_RANKS = 1 << 17
MOST_HOSTS = 1 << 14
_HIGHEST_MIN_COUNT = 16
_ENTRY_BYTES = 600
_NAME_BYTES = 90
_EXAMPLE_BYTES = 500
_REJOINED_MESSAGES = 8
_PREFIX_BYTES = 12  # a message is known by this many of its first bytes
SHOWN = 20  # repeats of a message that reach the console
_MOST_FILTERED = 50_000
_MOST_NAMED = 20


def _messages_in(line: bytes, frequent: Sequence[bytes]) -> list[bytes]:
    """Ranks without labels write into each other's lines. These are the frequent messages that
    begin in `line`, if it is made of them and their fragments."""
    if not any(message in line for message in frequent):
        return []
    found = []
    while line:
        if wholes := [m for m in frequent if line.startswith(m)]:
            piece = max(wholes, key=len)
            found.append(piece)
        else:
            starts = [at for m in frequent if (at := line.find(m[:_PREFIX_BYTES], 1)) > 0]
            piece = line[: min(starts, default=len(line))]
            if begun := [m for m in frequent if m.startswith(piece)]:
                found.append(begun[0])
            elif piece[:1].isdigit() or not any(message.endswith(piece) for message in frequent):
                return []  # `code 25` and `0` are not the pieces of `code 250`
        line = line[len(piece) :]
    return found


class _Entry(Struct):
    example: bytes
    count: int = 0
    ranks: Counter[bytes] = field(default_factory=Counter)
    hosts: set[bytes] = field(default_factory=set)

    @property
    def size(self) -> int:
        names = len(self.ranks) + 2 * len(self.hosts)
        return _ENTRY_BYTES + 2 * len(self.example) + _NAME_BYTES * names

    def message(self) -> Message:
        by_rank: Counter[int] = Counter()
        for rank, count in self.ranks.items():
            if rank.isdigit() and len(rank) < 10:
                by_rank[int(rank)] += count
        return Message(
            example=without_label(self.example)[:_EXAMPLE_BYTES].decode(errors="replace"),
            count=self.count,
            by_rank=dict(sorted(by_rank.items())),
            hosts=sorted(host.decode(errors="replace") for host in self.hosts),
        )


class _MessageCounts:
    """When it is full, the rarest messages are forgotten."""

    def __init__(self) -> None:
        self.entries: dict[bytes, _Entry] = {}
        self.min_count = 1  # how often a new message must come in a block to be counted
        self._size = 0

    def add(self, key: bytes, lines: list[bytes], template: Template) -> None:
        if entry := self.entries.get(key):
            self._size -= entry.size
        else:
            entry = self.entries[key] = _Entry(lines[0])
        entry.count += len(lines)
        if template.rank:
            ranks = map(template.rank, lines)
            is_full = len(entry.ranks) >= MOST_RANKS
            entry.ranks.update(filter(entry.ranks.__contains__, ranks) if is_full else ranks)
        if template.host and len(entry.hosts) < MOST_HOSTS:
            entry.hosts.update(map(template.host, lines))
        self._size += entry.size
        if self._size > MOST_BYTES or len(self.entries) > MOST_MESSAGES:
            self._forget_the_rarest()

    def most_frequent(self, most: int) -> list[Message]:
        self._credit_torn_lines()
        return [self.entries[key].message() for key in self._repeated(most)]

    def _repeated(self, most: int) -> list[bytes]:
        keys = (key for key, entry in self.entries.items() if entry.count > 1 and has_words(key))
        return nlargest(most, keys, key=lambda key: self.entries[key].count)

    def _credit_torn_lines(self) -> None:
        frequent: list[bytes] = []
        for key in self._repeated(_REJOINED_MESSAGES):
            is_torn = _messages_in(key, frequent) or any(each.endswith(key) for each in frequent)
            if len(key) >= _PREFIX_BYTES and not is_torn:
                frequent.append(key)
        torn = {
            key: found
            for key in self.entries
            if key not in frequent and (found := _messages_in(key, frequent))
        }
        for key, found in torn.items():
            entry = self.entries.pop(key)
            for message in found:
                self.entries[message].count += entry.count
            if key.startswith(found[0][:_PREFIX_BYTES]):
                self.entries[found[0]].ranks.update(entry.ranks)
        # A message that was torn was counted at its start, so its end is no message.
        for message in {m for key, found in torn.items() for m in found if key != b"".join(found)}:
            for key in set(filter(message.endswith, self.entries)).difference(frequent):
                del self.entries[key]

    def _forget_the_rarest(self) -> None:
        self._credit_torn_lines()
        ranked = sorted(self.entries.items(), key=lambda item: -item[1].count)
        self.entries, self._size = {}, 0
        self.min_count = min(2 * self.min_count + 1, _HIGHEST_MIN_COUNT)
        for key, entry in ranked[: MOST_MESSAGES // 5]:
            if entry.count == 1 or self._size > MOST_BYTES // 3:
                break
            self.entries[key] = entry
            self._size += entry.size


def _grouped(keys: Iterable[bytes], lines: Iterable[bytes]) -> dict[bytes, list[bytes]]:
    groups: dict[bytes, list[bytes]] = defaultdict(list)
    deque(map(list.append, map(groups.__getitem__, keys), lines), maxlen=0)
    return groups


class Deduplicator:
    def __init__(self) -> None:
        self._streams: dict[int, tuple[BlockBuffer, LineJoiner]] = defaultdict(
            lambda: (BlockBuffer(), LineJoiner())
        )
        self._templates = TemplateCache()
        self._counts = _MessageCounts()
        self._lines = 0
        self._size = 0

    def feed(self, data: bytes, stream: int = 0) -> None:
        """`data` may end anywhere. Lines of different streams are never joined."""
        self._size += len(data)
        blocks, joiner = self._streams[stream]
        for start in range(0, len(data), BLOCK):
            if block := blocks.add(data[start : start + BLOCK]):
                self._fold(joiner.join(block))

    def finish(self, source: str, is_whole: bool = True) -> Log:
        for blocks, joiner in self._streams.values():
            self._fold(joiner.join(blocks.rest()) + joiner.rest())
        messages = self._counts.most_frequent(KEPT_MESSAGES)
        return Log(source, self._lines, self._size, messages, is_whole)

    def _fold(self, lines: list[bytes]) -> None:
        if not (lines := list(filter(None, lines))):
            return
        self._lines += len(lines)
        shapes = b"\n".join(lines).translate(SHAPE).split(b"\n")
        rare = 0
        for shape, alike in _grouped(shapes, lines).items():
            if shape.isspace():
                self._lines -= len(alike)
                continue
            is_rare = len(alike) < self._counts.min_count and shape not in self._templates
            rare += is_rare
            if not is_rare or rare <= _RARE_SHAPES:
                self._count(alike, self._templates.of(shape, alike[0]))

    def _count(self, lines: list[bytes], template: Template) -> None:
        min_count = self._counts.min_count
        if len(lines) >= min_count and (key := template.common_key(lines)) is not None:
            self._counts.add(key, lines, template)
            return
        keys = list(template.keys(lines))
        if min_count > 1:
            counts = Counter(keys)
            wanted = set(compress(counts, map(min_count.__le__, counts.values())))
            wanted.update(filter(self._counts.entries.__contains__, counts))
            if not wanted:
                return
            chosen = list(map(wanted.__contains__, keys))
            keys, lines = list(compress(keys, chosen)), list(compress(lines, chosen))
        for key, same in _grouped(keys, lines).items():
            self._counts.add(key, same, template)


class RepeatFilter:
    def __init__(self) -> None:
        self.held = 0
        self._templates = TemplateCache()
        self._seen: dict[int, int] = {}
        self._named = 0

    def filter(self, whole_lines: bytes) -> tuple[bytes, list[str]]:
        """The lines to show, unchanged, and the messages that are held back from now on."""
        shown, newly_held = [], []
        for line in whole_lines.splitlines(keepends=True):
            text = without_controls(line).rstrip(b"\n")
            (key,) = self._templates.of(text.translate(SHAPE), text).keys([text])
            seen = self._seen[hash(key)] = self._seen.get(hash(key), 0) + 1
            if seen <= SHOWN or not has_words(key):
                shown.append(line)
                continue
            self.held += 1
            if seen == SHOWN + 1 and self._named < _MOST_NAMED:
                self._named += 1
                newly_held.append(without_label(text).decode(errors="replace"))
        if len(self._seen) > _MOST_FILTERED:
            floods = {key: seen for key, seen in self._seen.items() if seen > SHOWN}
            self._seen = floods if len(floods) < _MOST_FILTERED // 2 else {}
        return b"".join(shown), newly_held
