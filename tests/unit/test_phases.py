import json

import msgspec

from mpiwhy.phases import COUNTED_IN, COUNTED_PHASES, Phase, Timestamp


def test_phases_and_timestamps_are_stored_as_plain_strings():
    phases = ["launch", "init", "run", "finalize", "exit"]
    assert msgspec.msgpack.encode(list(Phase)) == msgspec.msgpack.encode(phases)
    assert list(json.loads(msgspec.json.encode(dict.fromkeys(Phase)))) == phases
    assert [f"{each}" for each in Timestamp] == [
        *("loaded", "init_entered", "init_left"),
        *("finalize_entered", "finalize_left", "exited"),
    ]


def test_what_happens_in_any_phase_is_counted():
    assert list(COUNTED_IN) == list(Phase)
    assert tuple(dict.fromkeys(COUNTED_IN.values())) == COUNTED_PHASES
