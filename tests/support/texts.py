"""Strategies for text that is nearly of some format."""

from hypothesis import strategies as st

ODD = (
    *("", " ", "\t", "\n", "\r\n", "\0", "\f", "\x85", "\ufeff", "²", "٣", "_", "-", ",", ":", "="),
    *("(", ")", "[", "]", "0", "1", "-1", "8192", "999999999", "9" * 5000),
)


def jumbles(*pieces):
    """A format's own pieces in any order, among odd ones."""
    return st.lists(st.sampled_from(pieces) | st.sampled_from(ODD), max_size=12).map("".join)


def _spliced(text, edits):
    for at, length, piece in edits:
        text = text[:at] + piece + text[at + length :]
    return text


def damaged(text):
    """`text` with a few places replaced."""
    edit = st.tuples(st.sampled_from(range(len(text))), st.integers(0, 8), st.sampled_from(ODD))
    return st.lists(edit, min_size=1, max_size=3).map(lambda edits: _spliced(text, edits))
