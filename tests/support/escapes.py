"""Text that could break out of a report, and how to see that it did."""

import re

from hypothesis import strategies as st
from markdown_it import MarkdownIt

OBEYED = re.compile(r"^\s*::|##(vso)?\[|[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", re.M)
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"`*_~<>[]()!#@:|\\&$-+=.1 \n'\"a", "::", "##[", "```", "www.", "\x1b"]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
