import subprocess

import pytest

from mpiwhy import wording
from mpiwhy.cpulist import parse_cpus
from mpiwhy.launchers import programs
from mpiwhy.launchers.identity import identify
from mpiwhy.linux.cgroups import Cgroups
from mpiwhy.recording.records import Throttling


@pytest.mark.parametrize("text", ["3-1", "a", "-1", "0-99999999999", "1-"])
def test_what_is_no_cpu_list(text):
    with pytest.raises(ValueError, match=r"range of CPUs"):
        parse_cpus(text)


def test_printed_words_are_the_same_words_to_a_shell():
    words = ["a b", "it's", "$HOME", "`id`", "\x1b[2J\n'\\", "é", "", "*", "a=b"]
    line = wording.shell_line(["printf", "%s\\0", *words])
    assert line.isprintable()
    echoed = subprocess.run(["bash", "-c", line], capture_output=True, check=True).stdout
    assert echoed.decode().split("\0")[:-1] == words


@pytest.mark.parametrize(
    ("names", "folded"),
    [
        ([f"node{n:03}" for n in range(1, 256)], "node[001-255]"),
        (["n9", "n10", "n12", "login"], "login,n[9-10,12]"),
        (["a1.site", "a2.site"], "a[1-2].site"),
        (["r1n1", "r1n2", "r2n1"], "r1n[1-2],r2n1"),
        (["n1", "n01"], "n01,n1"),
    ],
)
def test_host_names_fold(names, folded):
    assert wording.hosts(names) == folded


STEP = {"SLURM_PROCID": "3", "SLURM_STEP_ID": "0", "SLURM_JOB_ID": "7", "SLURM_NTASKS": "4"}


@pytest.mark.parametrize(
    ("env", "inherited", "expected"),
    [
        (STEP, {}, ("srun", "7.0", 3, 4)),
        (STEP, STEP, None),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, {}, None),
        (
            {**STEP, "PMI_RANK": "1", "PMI_SIZE": "2", "MPI_LOCALRANKID": "1"},
            {},
            ("mpich", "", 1, 2),
        ),
        ({**STEP, "PMI_RANK": "3", "PMI_SIZE": "4"}, {}, ("srun", "7.0", 3, 4)),
        (
            {"FLUX_TASK_RANK": "1", "FLUX_JOB_SIZE": "2", "FLUX_JOB_ID": "f1", "PMI_RANK": "1"},
            {},
            ("flux", "f1", 1, 2),
        ),
        ({"PALS_RANKID": "5", "PALS_APID": "x"}, {}, ("pals", "x", 5, None)),
        (
            {"MV2_COMM_WORLD_RANK": "1", "MV2_COMM_WORLD_SIZE": "2", "MPIRUN_ID": "9"},
            {},
            ("mvapich", "9", 1, 2),
        ),
        ({"PMI_RANK": "many"}, {}, None),
    ],
)
def test_ranks_are_known_by_their_variables(env, inherited, expected):
    assert identify(env, inherited) == expected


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


def test_a_users_program_is_never_taken_for_a_launcher():
    assert all(
        map(programs.is_launcher, ["/usr/bin/mpiexec.hydra", "mpirun.openmpi", "prterun", "srun"])
    )
    assert not any(map(programs.is_launcher, ["./mpirun_test", "srun-bench", "mpiexec.x"]))


def test_a_line_that_hydra_has_cut_up_is_put_together_again():
    seen = "mpiexec -hosts a 2 b 4 -n 6 app 5"
    assert programs.as_typed(seen.split()) == [
        "mpiexec",
        "-hosts",
        "a:2,b:4",
        "-n",
        "6",
        "app",
        "5",
    ]
