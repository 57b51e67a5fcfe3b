"""A recording of each kind of run, in each released format. These files are never stored anew."""

import gzip
import json

import pytest

from mpiwhy.cli.commands import report
from mpiwhy.recording.format import FORMAT
from mpiwhy.recording.records import KINDS
from mpiwhy.report import formats
from tests.support.pin_format import FORMATS, facts_of

STORED = sorted(FORMATS.glob("*/*/facts.json"))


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
