"""Recordings with other names in them, and what `mpiwhy report` makes of a recording."""

import msgspec

from mpiwhy.model.build import build_run
from mpiwhy.recording.records import KINDS
from mpiwhy.report.result import result_of

HOSTILE = (
    "<img src=x onerror=alert(1)></script>`a`**b**[c](//d) @e #1 :+1: $f$ \\|&amp; ``` "
    "\x1b[2J\x9b\u202e\n::error::g ##[error]h ##vso[i] \"'{{7*7}}"
)


def _rewritten(value, replacements):
    if isinstance(value, dict):
        return {key: _rewritten(each, replacements) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_rewritten(each, replacements) for each in value]
    for old, new in replacements.items() if isinstance(value, str) else ():
        value = value.replace(old, new)
    return value


def renamed(recording, replacements):
    for stream in recording.streams:
        for kind in KINDS:
            plain = _rewritten(msgspec.to_builtins(stream.all(kind)), replacements)
            stream.all(kind)[:] = msgspec.convert(plain, list[kind])
    return recording


def result_and_run(recording):
    run = build_run(recording)
    return result_of(run, None), run
