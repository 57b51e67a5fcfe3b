from mpiwhy.linux.cgroups import Cgroups
from mpiwhy.recording.records import Throttling


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")


def test_a_quota_of_cgroup_v2_above_the_ranks_own_group(tmp_path):
    stat = "usage_usec 9\nnr_periods 40\nnr_throttled 30\nthrottled_usec 7"
    write(
        tmp_path,
        {
            "pod/cpu.max": "150000 100000",
            "pod/cpu.stat": stat,
            "pod/box/cpu.max": "max 100000",
            "pod/cpuset.cpus.effective": "2-5",
        },
    )
    cgroups = Cgroups(f"30 23 0:26 / {tmp_path} rw shared:4 - cgroup2 cgroup2 rw")
    assert cgroups.enter("0::/pod/box\n") == ("2-5", [f"{tmp_path}/pod"])
    assert cgroups.throttling() == {f"{tmp_path}/pod": Throttling(1.5, 40, 30, 0.1)}


def test_a_quota_of_cgroup_v1_as_a_container_sees_it(tmp_path):
    write(
        tmp_path,
        {
            "cpu.cfs_quota_us": "50000",
            "cpu.cfs_period_us": "100000",
            "cpu.stat": "nr_periods 4\nnr_throttled 3",
        },
    )
    mounts = f"1 1 0:1 /docker/abc {tmp_path} ro - cgroup cgroup rw,cpu,cpuacct\n2 1 0:2 / /none rw - cgroup2 none rw"
    cgroups = Cgroups(mounts)
    assert cgroups.enter("4:cpu,cpuacct:/docker/abc\n0::/\n") == (None, [str(tmp_path)])
    assert cgroups.throttling() == {str(tmp_path): Throttling(0.5, 4, 3, 0.1)}
