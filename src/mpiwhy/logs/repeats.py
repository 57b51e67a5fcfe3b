"""Holds the repeats of a message back from a console."""

from mpiwhy.logs.fields import SHAPE, Layouts, has_words, without_label
from mpiwhy.logs.lines import plain

SHOWN = 20
_MOST_MESSAGES = 50_000
_MOST_NAMED = 20


class Repeats:
    def __init__(self) -> None:
        self.held = 0
        self._layouts = Layouts()
        self._seen: dict[int, int] = {}
        self._named = 0

    def sift(self, whole_lines: bytes) -> tuple[bytes, list[str]]:
        """The lines to show, unchanged, and the messages that are held back from now on."""
        shown, newly_held = [], []
        for line in whole_lines.splitlines(keepends=True):
            text = plain(line).rstrip(b"\n")
            (key,) = self._layouts.of(text.translate(SHAPE), text).keys([text])
            seen = self._seen[hash(key)] = self._seen.get(hash(key), 0) + 1
            if seen <= SHOWN or not has_words(key):
                shown.append(line)
                continue
            self.held += 1
            if seen == SHOWN + 1 and self._named < _MOST_NAMED:
                self._named += 1
                newly_held.append(without_label(text).decode(errors="replace"))
        if len(self._seen) > _MOST_MESSAGES:
            floods = {key: seen for key, seen in self._seen.items() if seen > SHOWN}
            self._seen = floods if len(floods) < _MOST_MESSAGES // 2 else {}
        return b"".join(shown), newly_held
