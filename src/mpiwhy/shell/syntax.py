"""A script's text with its syntax tree, which comes from tree-sitter."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

# The grammar ends a word too early in `$A-$B.$C`, and does not know that `time` is a keyword. So
# it gets a text of the same length without either, and words are read from the real one.
_PLAIN_VARIABLE = re.compile(rb"\\.|\$\$|(\$)(?=\w)", re.S)
_TIMED_BLOCK = re.compile(rb"(?<![\w$./-])time(?: +-p)?(?= *\(| +(?:\{|for|while|if)\s)")
# It also takes `$((a; b) 2>&1)` for a sum, where the shell sees a subshell.
_SUBSHELL_AS_SUM = re.compile(rb"\$\(\(([^()]{1,2000})\)( +[0-9]?>)")


class Span(NamedTuple):
    """In bytes."""

    start: int
    end: int


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def span_of(node: Node) -> Span:
    return Span(node.start_byte, node.end_byte)


def descendants(node: Node, types: Iterable[str]) -> Iterator[Node]:
    """The outermost of these types, in order."""
    waiting = [node]
    while waiting:
        if (each := waiting.pop()).type in types:
            yield each
        else:
            waiting += reversed(each.children)


class Source:
    def __init__(self, text: str) -> None:
        self.data = text.encode()
        plain = _PLAIN_VARIABLE.sub(lambda found: b"_" if found[1] else found[0], self.data)
        plain = _TIMED_BLOCK.sub(lambda found: b" " * len(found[0]), plain)
        plain = _SUBSHELL_AS_SUM.sub(rb"$( \1 \2", plain)
        self.root = _parser().parse(plain + b"\n").root_node

    def text(self, part: Node | Span) -> str:
        start, end = part if isinstance(part, Span) else span_of(part)
        return self.data[start:end].decode(errors="replace")

    def line_at(self, offset: int) -> int:
        return self.data.count(b"\n", 0, offset) + 1

    def comment_lines(self) -> set[int]:
        """Unlike the lines of a here-document or a string that only look like comments."""
        return {node.start_point[0] + 1 for node in descendants(self.root, ["comment"])}

    def words(self, nodes: Iterable[Node]) -> list[list[Node]]:
        """Joins the nodes that no space parts."""
        words: list[list[Node]] = []
        for node in nodes:
            gap = self.data[words[-1][-1].end_byte : node.start_byte] if words else b" "
            if gap.replace(b"\\\n", b""):
                words.append([])
            words[-1].append(node)
        return words


@lru_cache(maxsize=16)  # a wrapper script is followed once for each rank
def parsed(text: str) -> Source:
    return Source(text)
