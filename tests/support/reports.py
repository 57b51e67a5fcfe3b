"""Recordings with other names in them, and what `mpiwhy report` makes of a recording."""

import msgspec

from mpiwhy.model.build.run import build_run
from mpiwhy.recording.records import KINDS
from mpiwhy.results.run import result_of
from tests.support.store_recordings import with_texts

HOSTILE = (
    "<img src=x onerror=alert(1)></script>`a`**b**[c](//d) @e #1 :+1: $f$ \\|&amp; ``` "
    "\x1b[2J\x9b\u202e\n::error::g ##[error]h ##vso[i] \"'{{7*7}}"
)


def renamed(recording, replacements):
    def rewrite(text):
        for old, new in replacements.items():
            text = text.replace(old, new)
        return text

    for stream in recording.streams:
        for kind in KINDS:
            plain = with_texts(msgspec.to_builtins(stream.all(kind)), rewrite)
            stream.all(kind)[:] = msgspec.convert(plain, list[kind])
    return recording


def result_and_run(recording):
    run = build_run(recording)
    return result_of(run, None), run
