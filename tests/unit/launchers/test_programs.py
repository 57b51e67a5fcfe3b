"""Which launcher a command or a name stands for."""

import pytest

from mpiwhy.launchers import programs
from mpiwhy.libraries.mpi import Software


@pytest.mark.parametrize(
    ("line", "beside", "expected"),
    [
        ("mpiexec a", ["hydra_pmi_proxy"], "mpich"),
        ("mpiexec a -x 1", ["hydra_pmi_proxy"], "mpich"),
        ("mpirun a", ["ompi_info"], "openmpi"),
        ("mpirun -x A a", [], "openmpi"),
        ("mpirun a -x A", [], "unknown"),
        ("mpirun_rsh a", ["hydra_pmi_proxy"], "mvapich"),
        ("srun a", ["hydra_pmi_proxy", "ompi_info"], "srun"),
    ],
)
def test_a_shared_name_is_told_by_its_folder_or_its_options(line, beside, expected, tmp_path):
    words = line.split()
    for name in (words[0], *beside):
        (tmp_path / name).touch(0o755)
    assert programs.installed(words, str(tmp_path)).key == expected


def test_a_link_is_followed_where_two_launchers_share_a_folder(tmp_path):
    for name in ("orterun", "hydra_pmi_proxy"):
        (tmp_path / name).touch(0o755)
    (tmp_path / "mpirun").symlink_to("orterun")
    assert programs.installed(["mpirun"], str(tmp_path)).key == "openmpi"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Open MPI 4", Software("openmpi", "4.0")),
        ("hydra=4.3.2", Software("mpich", "4.3.2")),
        ("mvapich2", Software("mvapich", None)),
        ("mvapich2-2.3", Software("mvapich", "2.3")),
        ("slurm", Software("srun", None)),
        ("pals", None),
        ("mpich-.4", None),
    ],
)
def test_the_names_that_a_user_may_give(text, expected):
    assert programs.parse_name(text) == expected


def test_only_a_launcher_is_asked_for_its_version():
    names = ("mpirun", "/opt/mpiexec.hydra", "srun", "prterun", "./mpirun_test", "python")
    assert [name for name in names if programs.tells_version(name)] == list(names[:3])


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
