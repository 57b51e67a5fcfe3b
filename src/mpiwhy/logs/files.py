"""Reads a file as a log or as a scheduler trace, whichever it is."""

import os
from collections.abc import Iterator
from itertools import chain

from msgspec.structs import asdict

from mpiwhy.errors import UserError
from mpiwhy.logs.causes import Causes, causes_among
from mpiwhy.logs.compressed import DamagedError, blocks_of
from mpiwhy.logs.dedup import Deduplicator
from mpiwhy.logs.documents import document_kind, is_prose
from mpiwhy.logs.lines import BLOCK, CONTROLS, BlockBuffer, without_controls
from mpiwhy.logs.sightings import Spotter
from mpiwhy.logs.timehist import SchedTrace, is_timehist
from mpiwhy.recording.format import MAGIC
from mpiwhy.recording.records import Log

EXPECTED = "Expected a job's log or the text of `perf sched timehist`."
_TO_TEXT = "perf sched timehist -i perf.data | mpiwhy read -"
_UNPACK = "Unpack the log into a pipe, for example: unzip -p FILE NAME | mpiwhy read -"
_NAME_THE_LOG = "Name the file that holds the job's output."
_OTHER_FILES = (
    ((MAGIC,), "a recording of mpiwhy's", "Read it with `mpiwhy report`."),
    ((b"PERFILE2",), "perf's binary data", f"Convert it to text: {_TO_TEXT}"),
    ((b"PK\3\4",), "a zip archive", _UNPACK),
)
_STRAY = CONTROLS.translate(None, b"\0\b\x1b")  # logs have holes, spinners and colours
_MOST_STRAY_SHARE = 0.05


class LogFile(Log, kw_only=True):
    """With no exit status at hand, only its lines can tell that the job failed."""

    causes: Causes


def _wrong_kind(name: str, kind: str, next_step: str) -> UserError:
    return UserError(f"{name} is {kind}. {EXPECTED}", next_step)


def _refuse_other_kinds(head: bytes, name: str) -> None:
    for magic, kind, next_step in _OTHER_FILES:
        if head.startswith(magic):
            raise _wrong_kind(name, kind, next_step)
    stray = len(head) - len(head.translate(None, _STRAY))
    if head.startswith(b"\x7fELF") or stray > max(8, _MOST_STRAY_SHARE * len(head)):
        raise _wrong_kind(name, "not text", _NAME_THE_LOG)
    if head.count(b" sched:sched_switch: ") > 1:
        raise _wrong_kind(name, "the text of `perf script`", f"Use: {_TO_TEXT}")


def _trace(chunks: Iterator[bytes]) -> SchedTrace:
    trace, blocks = SchedTrace(), BlockBuffer()
    for chunk in chunks:
        trace.read(blocks.add(chunk))
    trace.read(blocks.rest())
    return trace


def _read(blocks: Iterator[bytes], name: str) -> Log | SchedTrace:
    head = next(blocks, b"")
    _refuse_other_kinds(head, name)
    chunks = chain([head], blocks)
    if is_timehist(without_controls(head)):
        return _trace(chunks)
    if b"wait time  sch delay" in head[:1000]:
        step = "Record the job with `perf sched record`, and paste some rows below the header."
        raise _wrong_kind(name, "a header with no rows", step)
    if kind := document_kind(head):
        raise _wrong_kind(name, kind, _NAME_THE_LOG)
    deduplicator, spotter = Deduplicator(), Spotter()
    for chunk in chunks:
        deduplicator.feed(chunk)
        spotter.feed(chunk)
    log = LogFile(**asdict(deduplicator.finish(name)), causes=causes_among(spotter.finish()))
    if not log.lines or (len(head) < BLOCK and not without_controls(head).strip()):
        step = (
            "Check that the job's stderr went there too; `2>&1` does that. A job can also die "
            "without a word, and `mpiwhy run` then still sees how."
        )
        raise _wrong_kind(name, "empty", step)
    if log.causes == Causes() and is_prose(head, log):
        raise _wrong_kind(name, "prose, with no sign of a job's output", _NAME_THE_LOG)
    return log


def read_file(path: str) -> Log | SchedTrace:
    """`-` is standard input."""
    name = "standard input" if path == "-" else os.fsencode(path).decode(errors="replace")
    try:
        with open(0 if path == "-" else path, "rb") as file:
            return _read(blocks_of(file), name)
    except DamagedError as error:
        step = "Copy it again, or read the part that is whole: zcat FILE | mpiwhy read -"
        raise UserError(f"Cannot unpack {name}: {error}.", step) from error
    except IsADirectoryError as error:
        raise _wrong_kind(name, "a directory", "For a recording use `mpiwhy report`.") from error
    except OSError as error:
        step = "Check the path and its permissions."
        raise UserError(f"Cannot read {name}: {error.strerror}.", step) from error
