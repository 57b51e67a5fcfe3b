"""Judging masks that were given, as those of live ranks are."""

import pytest

from mpiwhy.cpulist import parse_cpus
from mpiwhy.launchers.launch import Launch
from mpiwhy.libraries import thread_pools
from mpiwhy.placement.predict import LocalRank
from mpiwhy.rules.predicted_node import PredictedNode
from mpiwhy.rules.registry import predict
from mpiwhy.topology.synthetic import parse_description


@pytest.mark.parametrize(
    ("masks", "threads", "yields", "expected"),
    [
        ("0-1 2-3", 2, False, []),
        ("0 1-3", 2, False, [("confined-threads", "problem", [0])]),
        ("0 0-1 1", 1, False, [("shared-cores", "problem", [0, 1, 2])]),
        ("0-3 0-3", 3, True, [("thread-oversubscription", "problem", [0, 1])]),
        ("0-3 " * 5, 1, None, [("busy-wait", "problem", [0, 1, 2, 3, 4])]),
        ("0-3 " * 5, 1, True, [("busy-wait", "note", [0, 1, 2, 3, 4])]),
    ],
)
def test_masks_are_judged_with_no_launch_line(masks, threads, yields, expected):
    ranks = [
        LocalRank(at, parse_cpus(cpus), {thread_pools.GOMP: threads})
        for at, cpus in enumerate(masks.split())
    ]
    launch = Launch(ranks_per_host=len(ranks))
    machine = parse_description("core:4")
    findings = predict(
        PredictedNode(machine=machine, ranks=ranks, yields=yields, launch=launch, command=[])
    )
    assert [(each.rule, each.severity, each.where[0].ranks) for each in findings] == expected
    assert all(each.fixes for each in findings if each.severity == "problem")
