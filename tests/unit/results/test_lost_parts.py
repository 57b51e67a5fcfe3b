"""A part of the judging that raises loses only itself."""

import msgspec
import pytest

from mpiwhy import debug
from mpiwhy.cli.commands import report
from mpiwhy.results import run as result_module
from mpiwhy.rules import context
from mpiwhy.rules.registry import RULES
from tests.support.judging import judged, stored
from tests.support.store_recordings import unpack

PARTS = [
    (RULES["slow-start"], "find", "the rule slow-start"),
    (context, "find_hangs", "hangs"),
    (context, "find_failures", "which rank failed"),
    (context, "bad_ends", "how the launches ended"),
    (context, "count_pairs", "connections"),
    (context, "fences_of", "fences"),
    (context, "find_overlaps", "which launches overlapped"),
    (result_module, "phases_s", "the figures of a job"),
    (result_module, "find_pair", "hand-offs"),
    (result_module, "present_groups", "where the ranks were"),
    (result_module, "live_changes", "what was changed while it ran"),
    (result_module, "suite_of", "the suite as a whole"),
    (result_module, "not_observed", "which ranks and nodes were seen"),
    (result_module, "unexplained", "why the ranks waited for a CPU"),
]
CONTENTION = (context, "find_contention", "contention for CPUs")


def broken(*_):
    raise ZeroDivisionError


def lost(result):
    return [gap["what"] for gap in result["not_observed"]]


@pytest.mark.usefixtures("parts_may_be_lost")
class TestInTheProduct:
    @pytest.mark.parametrize(("module", "name", "what"), PARTS, ids=[part[1] for part in PARTS])
    def test_the_other_parts_stay(self, module, name, what, tmp_path, monkeypatch):
        monkeypatch.setattr(module, name, broken)
        result, _ = judged(stored("spin-two-launches", tmp_path))
        assert (lost(result), result["findings"][0]["rule"]) == ([what], "busy-wait")
        assert [job["ranks"] for job in result["jobs"]] == [2, 2]

    @pytest.mark.parametrize(("module", "name", "what"), [*PARTS, CONTENTION])
    def test_the_run_is_not_healthy(self, module, name, what, tmp_path, monkeypatch):
        monkeypatch.setattr(module, name, broken)
        place, out = str(unpack("one-rank-per-core", tmp_path / "run")), tmp_path / "out"
        arguments = ["--no-config", "--fail-on=problem", "--format=markdown", f"--output={out}"]
        assert report.main([*arguments, f"--json={out}.json", place]) == 1
        result = msgspec.json.decode(out.with_suffix(".json").read_bytes())
        assert (result["verdict"], lost(result)) == ("unknown", [what])

    def test_the_traceback_is_shown_for_debugging(self, tmp_path, monkeypatch, capfd):
        monkeypatch.setattr(RULES["busy-wait"], "find", broken)
        recording = stored("inflated-slots", tmp_path)
        assert "ZeroDivisionError" in judged(recording)[1]
        assert capfd.readouterr().err == ""
        monkeypatch.setattr(debug, "_is_on", True)
        judged(recording)
        assert "in broken" in capfd.readouterr().err


def test_in_any_other_test_it_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(RULES["busy-wait"], "find", broken)
    with pytest.raises(ZeroDivisionError):
        judged(stored("inflated-slots", tmp_path))
