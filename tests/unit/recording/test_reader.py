"""Cut, damaged and foreign recordings."""

import random
import shutil

import pytest

from mpiwhy.errors import UserError
from mpiwhy.recording import reader, records
from mpiwhy.recording.format import FILE_HEAD, MAGIC
from mpiwhy.recording.reader import read_directories
from tests.support.generated import write_cluster
from tests.support.judging import judged
from tests.support.store_recordings import unpack


@pytest.fixture
def file(tmp_path):
    return next(unpack("inflated-slots", tmp_path).iterdir())


def judge(file):
    return judged(read_directories([str(file.parent)]))


def test_a_file_cut_at_any_byte_is_read_as_far_as_it_goes(file):
    data, verdicts = file.read_bytes(), set()
    for length in [*range(40), *random.Random(0).sample(range(len(data)), 150)]:
        file.write_bytes(data[:length])
        try:
            result, text = judge(file)
        except UserError:
            assert length < 1000
            continue
        assert result["not_observed"]
        assert "no problem found" not in text
        verdicts.add(tuple(finding["rule"] for finding in result["findings"]))
    assert verdicts == {(), ("busy-wait",)}


def test_a_flipped_bit_is_never_taken_for_data(file):
    data, chance = file.read_bytes(), random.Random(0)
    for at in chance.sample(range(1000, len(data)), 100):
        file.write_bytes(data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :])
        assert judge(file)[0]["not_observed"]


def test_a_newer_format_is_refused_by_name(file):
    file.write_bytes(FILE_HEAD.pack(MAGIC, 7) + file.read_bytes()[FILE_HEAD.size :])
    with pytest.raises(UserError, match="recording format 7"):
        judge(file)


def test_a_foreign_file_beside_the_recording_is_named(file):
    (file.parent / "addon.node").write_bytes(b"\x7fELF" * 100)
    result, _ = judge(file)
    assert [gap["what"] for gap in result["not_observed"]] == ["addon.node"]
    assert result["findings"][0]["rule"] == "busy-wait"


def test_a_file_past_the_limit_is_refused_unread(file):
    with file.open("ab") as grown:
        grown.truncate(reader.MAX_FILE_BYTES + 1)
    with pytest.raises(UserError, match="the limit for one file"):
        judge(file)


def test_a_coarser_reading_keeps_the_totals_and_the_verdict(file, monkeypatch):
    fine = judge(file)[0]["findings"][0]
    monkeypatch.setattr(reader, "DETAIL_BYTES", 3000)
    assert len(read_directories([str(file.parent)]).streams[0].all(records.Sample)) < 8
    coarse = judge(file)[0]["findings"][0]
    assert coarse["rule"] == fine["rule"]
    assert coarse["cost_s"] == pytest.approx(fine["cost_s"], rel=0.25)


def test_files_are_known_by_their_content_and_the_longest_copy_counts(tmp_path):
    whole = write_cluster(tmp_path / "whole", 3, ranks=1, threads=1, seconds=5.0)
    cut = shutil.copytree(whole, tmp_path / "cut")
    for path, length in zip(sorted(cut.iterdir()), (3, 500, 900), strict=True):
        path.write_bytes(path.read_bytes()[:length])
    for order in ([whole, cut], [cut, whole]):
        result, _ = judged(read_directories(list(map(str, order))))
        assert (result["not_observed"], result["jobs"][0]["ranks_observed"]) == ([], 3)
    for number, path in enumerate(list(whole.iterdir())):
        path.rename(whole / f"node{number}.node")
    assert judged(read_directories([str(whole)]))[0]["jobs"][0]["ranks_observed"] == 3


def test_directories_of_different_runs_are_not_merged(tmp_path):
    with pytest.raises(UserError, match="different runs"):
        read_directories(
            [str(unpack(name, tmp_path / name)) for name in ("proc-bind", "task-farm")]
        )
