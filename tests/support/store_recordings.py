"""Stores a live recording of each case: `python -m tests.support.store_recordings [NAME...]`."""

import gzip
import re
import socket
import sys
from pathlib import Path

import msgspec

from mpiwhy.recording import framing
from mpiwhy.recording.reader import _frames
from mpiwhy.recording.records import KINDS
from tests.cases import CASES
from tests.support.running_cases import check, observe_case
from tests.support.stacks import ROOT

STORE = ROOT / "tests" / "recordings"
NEUTRAL = {str(ROOT): "/project", sys.base_prefix: "/opt/python", str(Path.home()): "/home/user"}


def _neutral(value):
    """The same facts, without the paths and the name of the machine that recorded them."""
    if isinstance(value, dict):
        return {key: _neutral(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_neutral(each) for each in value]
    if isinstance(value, str):
        for path, stand_in in NEUTRAL.items():
            value = value.replace(path, stand_in)
        return re.sub(rf"\b{re.escape(socket.gethostname())}\b", "node1", value)
    return value


def packed(path):
    with path.open("rb") as file:
        frames = list(_frames(file, path.stat().st_size))
    data = path.read_bytes()
    records = (
        msgspec.convert(
            _neutral(msgspec.msgpack.decode(data[frame.at : frame.at + frame.length])),
            KINDS[frame.kind],
        )
        for frame in frames
    )
    return gzip.compress(framing.file_head() + b"".join(map(framing.frame, records)), mtime=0)


def store(name, directory):
    for old in STORE.glob(f"{name}.*.gz"):
        old.unlink()
    for number, path in enumerate(sorted(directory.glob(f"*{framing.SUFFIX}"))):
        (STORE / f"{name}.{number}.gz").write_bytes(packed(path))


def unpack(name, directory):
    directory.mkdir(exist_ok=True)
    for number, path in enumerate(sorted(STORE.glob(f"{name}.*.gz"))):
        (directory / f"stored.{number}{framing.SUFFIX}").write_bytes(
            gzip.decompress(path.read_bytes())
        )
    return directory


if __name__ == "__main__":
    for case in CASES:
        if case.name in sys.argv[1:] or not sys.argv[1:]:
            seen = observe_case(case)
            check(case, seen.result, seen.stderr)
            store(case.name, seen.directory)
