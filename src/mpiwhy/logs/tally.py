"""Counts messages in bounded memory. When it is full, the rarest are forgotten."""

from collections import Counter
from dataclasses import dataclass, field
from heapq import nlargest

from mpiwhy.logs.fields import Layout, has_words, without_label
from mpiwhy.logs.fragments import OPENING, messages_in
from mpiwhy.recording.records import Message

MOST_BYTES = 28 << 20
MOST_MESSAGES = 10_000
MOST_RANKS = 1 << 17
MOST_HOSTS = 1 << 14
_HIGHEST_ADMISSION = 16
_ENTRY_BYTES = 600
_NAME_BYTES = 90
_EXAMPLE_BYTES = 500
_MENDED_MESSAGES = 8


@dataclass(slots=True)
class _Entry:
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
            without_label(self.example)[:_EXAMPLE_BYTES].decode(errors="replace"),
            self.count,
            dict(sorted(by_rank.items())),
            sorted(host.decode(errors="replace") for host in self.hosts),
        )


class Tally:
    def __init__(self) -> None:
        self.entries: dict[bytes, _Entry] = {}
        self.admission = 1  # how often a new message must come in a block to be counted
        self._size = 0

    def add(self, key: bytes, lines: list[bytes], layout: Layout) -> None:
        if entry := self.entries.get(key):
            self._size -= entry.size
        else:
            entry = self.entries[key] = _Entry(lines[0])
        entry.count += len(lines)
        if layout.rank:
            ranks = map(layout.rank, lines)
            is_full = len(entry.ranks) >= MOST_RANKS
            entry.ranks.update(filter(entry.ranks.__contains__, ranks) if is_full else ranks)
        if layout.host and len(entry.hosts) < MOST_HOSTS:
            entry.hosts.update(map(layout.host, lines))
        self._size += entry.size
        if self._size > MOST_BYTES or len(self.entries) > MOST_MESSAGES:
            self._forget_the_rarest()

    def most_frequent(self, most: int) -> list[Message]:
        self._credit_torn_lines()
        entries = (self.entries[key] for key in self._repeated(most))
        return [entry.message() for entry in entries]

    def _repeated(self, most: int) -> list[bytes]:
        keys = (key for key, entry in self.entries.items() if entry.count > 1 and has_words(key))
        return nlargest(most, keys, key=lambda key: self.entries[key].count)

    def _credit_torn_lines(self) -> None:
        frequent: list[bytes] = []
        for key in self._repeated(_MENDED_MESSAGES):
            is_torn = messages_in(key, frequent) or any(each.endswith(key) for each in frequent)
            if len(key) >= OPENING and not is_torn:
                frequent.append(key)
        torn = {
            key: found
            for key in self.entries
            if key not in frequent and (found := messages_in(key, frequent))
        }
        for key, found in torn.items():
            entry = self.entries.pop(key)
            for message in found:
                self.entries[message].count += entry.count
            if key.startswith(found[0][:OPENING]):
                self.entries[found[0]].ranks.update(entry.ranks)
        # A message that was torn was counted at its start, so its end is no message.
        for message in {m for key, found in torn.items() for m in found if key != b"".join(found)}:
            for key in [
                key for key in self.entries if message.endswith(key) and key not in frequent
            ]:
                del self.entries[key]

    def _forget_the_rarest(self) -> None:
        self._credit_torn_lines()
        ranked = sorted(self.entries.items(), key=lambda item: -item[1].count)
        self.entries, self._size = {}, 0
        self.admission = min(2 * self.admission + 1, _HIGHEST_ADMISSION)
        for key, entry in ranked[: MOST_MESSAGES // 5]:
            if entry.count == 1 or self._size > MOST_BYTES // 3:
                break
            self.entries[key] = entry
            self._size += entry.size
