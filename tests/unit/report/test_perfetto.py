import json
from itertools import pairwise

import pytest

from mpiwhy.report.perfetto import trace_of
from tests.support.judging import stored
from tests.support.reports import result_and_run


def test_the_trace_has_each_phase_and_fence_of_a_rank(tmp_path):
    result, run = result_and_run(stored("five-fences", tmp_path))
    events = json.loads(trace_of(result, run))["traceEvents"]
    (tid,) = (each["tid"] for each in events if each.get("args") == {"name": "rank 0, phases"})
    slices = [each for each in events if each["ph"] == "X" and each["tid"] == tid]
    kinds = ["launch", "init", *["fence"] * 4, "run", "finalize", "fence", "exit"]
    assert [each["cat"] for each in slices] == kinds
    phases = [each for each in slices if each["cat"] != "fence"]
    assert all(a["ts"] + a["dur"] == b["ts"] for a, b in pairwise(phases))
    assert (phases[-1]["ts"] + phases[-1]["dur"]) / 1e6 == pytest.approx(result.wall_s, abs=0.03)
