"""Keeps a case's stored recording for good: `python -m tests.support.pin_format CASE`."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from mpiwhy.recording.format import FORMAT
from mpiwhy.recording.reader import read_directories
from mpiwhy.recording.records import KINDS
from mpiwhy.recording.store import SUFFIX
from tests.support.judging import judged
from tests.support.stacks import ROOT
from tests.support.store_recordings import STORE, unpack

FORMATS = ROOT / "tests" / "formats"


def facts_of(directory):
    recording = read_directories([str(directory)])
    result, _ = judged(recording)
    kept = ("argv", "hosts", "ranks", "ranks_observed", "test", "fences", "connections")
    return {
        "records": {kind.__name__: n for kind in KINDS if (n := len(recording.all(kind)))},
        "unread": [gap.what for gap in recording.gaps],
        "exit_code": result["exit_code"],
        "problems": [f["rule"] for f in result["findings"] if f["severity"] == "problem"],
        "changes": [change["kind"] for change in result["changes"]],
        "jobs": [{field: job[field] for field in kept} for job in result["jobs"]],
    }


def pin(name, directory):
    with tempfile.TemporaryDirectory() as scratch:
        facts = facts_of(unpack(name, Path(scratch)))
    directory.mkdir()  # what is there is never stored anew
    for number, path in enumerate(sorted(STORE.glob(f"{name}.*.gz"))):
        shutil.copy(path, directory / f"{number}{SUFFIX}.gz")
    (directory / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    pin(sys.argv[1], FORMATS / f"{FORMAT}-added" / sys.argv[1])
