"""A kill for lack of memory is laid on the largest of the ranks that died together."""

import pytest

from mpiwhy.recording import records
from tests.support.judging import judged, stored

MB = 2**20


def killed_together(tmp_path, held_mb, first_gone):
    """In the real job rank 0 waited in a barrier, and rank 1 filled the 300 MB that they had."""
    recording = stored("out-of-memory", tmp_path)
    limit = records.MemoryPressure(processes=[0, 1], is_cgroup=True, limit_bytes=300 * MB)
    recording.streams[0].add(limit)
    for status in recording.all(records.Status):
        if status.exit_signal:
            status.out_of_memory = status.world_rank == first_gone
            status.memory_kill = records.MemoryKill(1.0, held_mb[status.world_rank] * MB)
    return judged(recording)


@pytest.mark.parametrize("first_gone", [0, 1])
@pytest.mark.parametrize(
    ("held_mb", "victim", "rivals"),
    [
        ((18, 243), 1, []),
        ((200, 60), 0, []),  # the one that asked for more was not the largest
        ((100, 10), 1, [0]),  # it grew after the last reading
        ((148, 146), 1, [0]),
    ],
)
def test_the_size_tells_and_not_the_order(held_mb, victim, rivals, first_gone, tmp_path):
    result, text = killed_together(tmp_path, held_mb, first_gone)
    evidence = result["findings"][0]["evidence"]
    assert (evidence["how"], evidence["rank"]) == ("out-of-memory", victim)
    assert evidence["or_ranks"] == rivals
    assert ("is not sure" in " ".join(text.split())) == bool(rivals)
