"""Recordings that no agent wrote: their checksums are right, and their content is not."""

import random
import zlib

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpiwhy.errors import UserError
from mpiwhy.recording import records
from mpiwhy.recording.format import FRAME_HEAD, file_head, frame
from mpiwhy.recording.reader import read_files
from tests.support.judging import judged
from tests.support.mutation import NAMES, decoded, mutant, reread
from tests.support.refusals import answer_or_refusal


def test_every_stored_record_is_read_as_it_was_written():
    for name in NAMES:
        files = decoded(name)
        recording = reread(files)
        assert not recording.gaps, name
        for kind in set(records.KINDS) - {records.TimingsSoFar}:  # the last timings replace those
            assert recording.all(kind) == [r for file in files for r in file if type(r) is kind]


@settings(max_examples=60)
@given(
    st.integers(0, len(records.KINDS)),
    st.binary(min_size=1) | st.just(b"\x81\xa1x" + b"\x91" * 2000),
)
def test_a_frame_with_any_payload_leaves_what_came_before(kind, payload):
    node = records.Node("run", "a", "6.1", 1.0, 2.0, "0", records.Topology(["0"], ["0"], {}))
    other = FRAME_HEAD.pack(kind, len(payload), zlib.crc32(payload, kind)) + payload
    recording = read_files([], {"a.node": file_head() + frame(node) + other})
    assert recording.all(records.Node) == [node]
    assert len(recording.gaps) == (kind < len(records.KINDS))  # later versions may add kinds


def with_changed(kind, **fields):
    (file,) = decoded("inflated-slots")
    return reread([[msgspec.structs.replace(r, **fields) if type(r) is kind else r for r in file]])


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (records.Sample, {"at": float("nan")}),
        (records.RunEnd, {"at": 1e308}),
        (records.Process, {"cpus": "0-99999999999"}),
    ],
)
def test_an_impossible_value_is_damage(kind, fields):
    result, _ = judged(with_changed(kind, **fields))
    assert any("is damaged at byte" in gap["cause"] for gap in result["not_observed"])


def test_absurd_content_is_reported_or_refused(request):
    for seed in range(1000 if request.config.getoption("--full") else 100):
        recording = reread(mutant(random.Random(seed)))
        # A row's CPUs are refused only where they are used, by `parse_cpus`.
        if report := answer_or_refusal(judged, recording, errors=(UserError, ValueError)):
            assert report[1].replace("\n", "").isprintable(), seed
