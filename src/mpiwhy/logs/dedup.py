"""Folds a log as it streams by. The work on each line is done in C, a block at a time."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from itertools import compress

from mpiwhy.logs.fields import SHAPE, Layout, Layouts
from mpiwhy.logs.labels import Mender
from mpiwhy.logs.lines import BLOCK, Blocks
from mpiwhy.logs.tally import Tally
from mpiwhy.recording.records import Log

KEPT_MESSAGES = 20
# In a log of endless variety, only this many of a block's rare shapes are searched.
_RARE_SHAPES = 12


def _grouped(keys: Iterable[bytes], lines: Iterable[bytes]) -> dict[bytes, list[bytes]]:
    groups: dict[bytes, list[bytes]] = defaultdict(list)
    deque(map(list.append, map(groups.__getitem__, keys), lines), maxlen=0)
    return groups


class Deduplicator:
    def __init__(self) -> None:
        self._streams: dict[int, tuple[Blocks, Mender]] = defaultdict(lambda: (Blocks(), Mender()))
        self._layouts = Layouts()
        self._tally = Tally()
        self._lines = 0
        self._size = 0

    def feed(self, data: bytes, stream: int = 0) -> None:
        """`data` may end anywhere. Lines of different streams are never joined."""
        self._size += len(data)
        blocks, mender = self._streams[stream]
        for start in range(0, len(data), BLOCK):
            if block := blocks.add(data[start : start + BLOCK]):
                self._fold(mender.mend(block))

    def finish(self, source: str, is_whole: bool = True) -> Log:
        for blocks, mender in self._streams.values():
            self._fold(mender.mend(blocks.rest()) + mender.rest())
        messages = self._tally.most_frequent(KEPT_MESSAGES)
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
            is_rare = len(alike) < self._tally.admission and shape not in self._layouts
            rare += is_rare
            if not is_rare or rare <= _RARE_SHAPES:
                self._count(alike, self._layouts.of(shape, alike[0]))

    def _count(self, lines: list[bytes], layout: Layout) -> None:
        admission = self._tally.admission
        if len(lines) >= admission and (key := layout.common_key(lines)) is not None:
            self._tally.add(key, lines, layout)
            return
        keys = list(layout.keys(lines))
        if admission > 1:
            counts = Counter(keys)
            wanted = set(compress(counts, map(admission.__le__, counts.values())))
            wanted.update(filter(self._tally.entries.__contains__, counts))
            if not wanted:
                return
            chosen = list(map(wanted.__contains__, keys))
            keys, lines = list(compress(keys, chosen)), list(compress(lines, chosen))
        for key, same in _grouped(keys, lines).items():
            self._tally.add(key, same, layout)
