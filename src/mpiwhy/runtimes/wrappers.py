"""Commands that pin whatever follows them: `taskset` and `numactl`."""

import os
from collections.abc import Sequence

_NUMACTL_VALUED = {"-C", "-N", "-m", "-i", "-p", "--physcpubind", "--cpunodebind", "--membind"}


def find_pinning(words: Sequence[str]) -> slice | None:
    """Where such a command and its options stand."""
    for start, word in enumerate(words):
        name = os.path.basename(word)
        if name in ("taskset", "numactl"):
            end = start + 1
            while end < len(words) and words[end].startswith("-"):
                end += 2 if name == "numactl" and words[end] in _NUMACTL_VALUED else 1
            return slice(start, end + (name == "taskset"))
    return None
