"""A recording of each kind of run, in each released format. These files are never stored anew."""

import gzip
import json

import pytest

from mpiwhy.cli.commands import report
from mpiwhy.recording.format import FORMAT
from mpiwhy.recording.reader import read_directories
from mpiwhy.recording.records import KINDS
from mpiwhy.report import formats
from tests.support.judging import judged
from tests.support.stacks import ROOT

FORMATS = ROOT / "tests" / "formats"
STORED = sorted(FORMATS.glob("*/*/facts.json"))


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


@pytest.mark.parametrize("facts", STORED, ids=lambda path: "/".join(path.parts[-3:-1]))
def test_it_opens_whole_and_makes_every_report(facts, tmp_path):
    for path in facts.parent.glob("*.gz"):
        (tmp_path / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    assert facts_of(tmp_path) == json.loads(facts.read_text())
    for name in formats.FORMATS:
        output = tmp_path / f"report.{name}"
        assert report.main(["--format", name, "--output", str(output), str(tmp_path)]) == 0
        assert output.stat().st_size


def test_every_kind_of_record_is_stored_in_the_present_format():
    stored = FORMATS.glob(f"{FORMAT}*/*/facts.json")
    names = {name for path in stored for name in json.loads(path.read_text())["records"]}
    assert names == {kind.__name__ for kind in KINDS}
