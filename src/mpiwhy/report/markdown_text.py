"""Text that stays text in GitHub's Markdown.

Backslashes do not stop a mention, a link or an emoji there, so doubtful words become code spans.
"""

import re
from collections.abc import Iterable, Sequence

from mpiwhy.wording import printable

_PLAIN_WORD = re.compile(r"""[("'-]*[^\W_]+(?:(?:[_'/=+:-]|[.,]+)[^\W_]+)*[%)"'.,:;?!]*|\.\.\.""")
_LINKED = re.compile(r"www\.|:[^:]*:|GH-\d", re.IGNORECASE)


def _fence_for(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    text = printable(text)
    fence, pad = _fence_for(text, 1), " " * ("`" in text or not text)
    return f"{fence}{pad}{text}{pad}{fence}"


def _word(match: re.Match[str]) -> str:
    if quoted := re.fullmatch(r"(\(?)`([^`]+)`([).,:;]*)", match[0]):
        return quoted[1] + code(quoted[2]) + quoted[3]
    if match[0] == "|":
        return "·"
    if _PLAIN_WORD.fullmatch(match[0]) and not _LINKED.search(match[0]):
        return match[0]
    word = match[0].rstrip(".,;:") or match[0]
    return code(word) + match[0][len(word) :]


def prose(text: str) -> str:
    """What a sentence has between backticks stays one code span."""
    marked = re.sub(r"\(?`[^`]+`[).,:;]*(?!\S)|\S+", _word, printable(text).strip())
    return re.sub(r"^(\d+)([.)])(?!\S)", r"\1\\\2", marked)  # it would start a list


def block(lines: Iterable[str], language: str = "text") -> str:
    text = "\n".join(map(printable, lines))
    fence = _fence_for(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown already."""
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )
