from mpiwhy.linux.sysfs import read_topology
from mpiwhy.model.machine import machine_of


def test_a_hidden_sysfs_leaves_a_core_for_each_allowed_cpu(tmp_path):
    machine = machine_of(read_topology(str(tmp_path)), frozenset({4, 5}))
    assert machine.usable_cores == [{4}, {5}]
