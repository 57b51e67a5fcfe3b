"""Appends a report to the summary of a step of GitHub Actions."""

import os

from mpiwhy.report.files import open_to_append

MOST_BYTES = 1 << 20  # the runner drops a larger summary whole, with what others wrote to it
_TOO_LONG = b"\nmpiwhy's report does not fit into this summary; see the log.\n"


def append_summary(markdown: str, path: str) -> None:
    report = f"\n{markdown}".encode(errors="backslashreplace")
    with open_to_append(path) as file:
        room = MOST_BYTES - os.fstat(file.fileno()).st_size
        file.write(next((text for text in (report, _TOO_LONG) if len(text) <= room), b""))
