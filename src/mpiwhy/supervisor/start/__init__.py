"""All of the supervisor that is imported before the job starts, and so delays every job.

These modules import nothing slow, not even `typing`, `contextlib` or `dataclasses`.
tests/unit/supervisor/test_start.py lists what they may import. The rest of mpiwhy is imported by
other threads while the job runs.
"""

from __future__ import annotations

import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    T = TypeVar("T")


def on_first_use(make: Callable[[], T]) -> Callable[[], T]:
    """For an object that is slow to import: the first thread that asks for it makes it for all."""
    lock = threading.Lock()
    made: list[T] = []

    def get() -> T:
        with lock:
            if not made:
                made.append(make())
        return made[0]

    return get
