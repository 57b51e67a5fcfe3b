"""All nodes' times are put on one clock, whatever their wall clocks say."""

import pytest
from msgspec import Struct

from mpiwhy.model.build.run import build_run
from mpiwhy.model.run import Rank
from mpiwhy.recording import records
from tests.support.judging import judged, read_cluster, stored

LEAD_S = 0.002  # too little to be corrected


@pytest.mark.parametrize("errors", [{1: 3600.0}, {1: -0.3, 2: 0.4}, {0: 12.0}])
def test_wall_clocks_that_disagree_do_not_distort_phases(errors, tmp_path):
    true = judged(read_cluster(tmp_path / "true", 3))[0]["jobs"]
    skewed = judged(read_cluster(tmp_path / "skewed", 3, clock_errors=errors))[0]["jobs"]
    assert len(skewed) == 1
    assert skewed[0]["phases_s"] == pytest.approx(true[0]["phases_s"], abs=0.001)


def test_a_skew_against_a_launcher_with_no_rank_beside_it(tmp_path):
    true = judged(stored("two-nodes-srun", tmp_path))[0]["jobs"][0]["phases_s"]
    recording = stored("two-nodes-srun", tmp_path)
    for node in recording.all(records.Node):
        node.wall_clock += {"node2": 100, "node3": -50}.get(node.host, 0)
    skewed = judged(recording)[0]["jobs"][0]["phases_s"]
    assert skewed == pytest.approx({**true, "launch": None, "exit": None}, abs=0.05)


def _floats(value, path):
    """All that a node holds, but for the start times that name processes."""
    if isinstance(value, float):
        yield path, value
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _floats(each, path)
    elif isinstance(value, Struct | Rank):
        names = vars(value) if isinstance(value, Rank) else value.__struct_fields__
        for name in sorted(set(names) - {"id", "parent", "node", "job"}):
            yield from _floats(getattr(value, name), f"{path}.{name}")


def _times_elsewhere(recording):
    run = build_run(recording)
    nodes = [node for node in run.nodes if not node.is_launch_node]
    return [(path, at) for path, at in _floats(nodes, "node") if abs(at - run.started) < 100]


@pytest.mark.parametrize("name", ["deadlock", "two-nodes", "child-on-another-node", "firewall"])
def test_every_time_is_converted_and_the_recording_is_left_as_it_was(name, tmp_path):
    recording = stored(name, tmp_path)
    for stream in recording.streams:
        for process in stream.all(records.Process):
            stream.add(records.Change("yield", process.id[1], [process.number]))
            stream.add(records.Neighbours(process.id[1], process.id[1], []))
    before = _times_elsewhere(recording)
    for stream in recording.streams:
        if not stream.all(records.Run):
            stream.all(records.Node)[0].wall_clock += LEAD_S
    after = _times_elsewhere(recording)
    pairs = zip(before, after, strict=True)
    assert before
    assert {path for (path, old), (_, new) in pairs if abs(new - old - LEAD_S) > 1e-5} == set()
    assert _times_elsewhere(recording) == after
