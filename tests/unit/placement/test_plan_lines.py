"""A plan as a launch line."""

from dataclasses import replace

import pytest

from mpiwhy.cpulist import parse_cpus
from mpiwhy.errors import UserError
from mpiwhy.launchers.cmdline import LONGEST_WORD
from mpiwhy.libraries.mpi import Software
from mpiwhy.placement.plan_lines import choose_launchers, line_for
from mpiwhy.placement.planner import plan_node
from mpiwhy.topology.synthetic import parse_description
from tests.support.jobs import execute


@pytest.mark.parametrize("launcher", ["openmpi-5", "mpich-5", "intel-2021.19", "srun"])
@pytest.mark.full
def test_the_line_of_a_crowded_plan_starts_and_gives_the_masks(answer, launcher, tmp_path):
    node = "pack:2 numa:1 core:64 pu:2"
    plan = answer("plan", node, launcher, "--ranks", "3001", "--", "./pool")
    words = [*plan["argv"], *plan["env"].values()]
    assert max(map(len, words)) < LONGEST_WORD // 16
    result = answer("check", node, launcher, "--", *plan["argv"], variables=plan["env"])
    if launcher != "srun":  # nothing is predicted for its --overcommit with no binding
        assert result["placement"] == plan["placement"]
    if "sh" in plan["argv"]:
        (tmp_path / "taskset").write_text('#!/bin/sh\necho "$2"\n')
        (tmp_path / "taskset").chmod(0o755)
        wrapper = ["/bin/sh", *plan["argv"][plan["argv"].index("sh") + 1 :]]
        names = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
        for rank in (0, 1500, 1501, 3000):
            env = {"PATH": str(tmp_path), **dict.fromkeys(names, str(rank))}
            printed = execute(wrapper, env=env).stdout.decode().strip()
            assert sorted(parse_cpus(printed)) == plan["placement"][rank]["cpus"]


@pytest.mark.parametrize("name", ["pals", "pmi", "new"])
def test_an_unknown_launcher_gets_no_line(name):
    machine = parse_description("pack:1 core:4")
    with pytest.raises(UserError):
        line_for(machine, plan_node(machine, 2), Software(name, None), "mpiexec")


def test_cpus_that_lack_the_others_cache_get_a_line():
    whole = parse_description("pack:1 l3:2 core:2")
    machine = replace(whole, caches={3: whole.caches[3][:1]}, allowed=parse_cpus("2-3"))
    line = line_for(machine, plan_node(machine, 2), Software("openmpi", "5"), "mpirun")
    assert line.argv[-1] == "2/3"


def test_what_is_installed_comes_first_and_stands_for_its_like():
    chosen = choose_launchers(None, {"mpirun.openmpi": Software("openmpi", "4.1.4")})
    assert [(str(software), command) for software, command in chosen.items()] == [
        ("Open MPI 4.1.4", "mpirun.openmpi"),
        ("Open MPI 5", "mpirun"),
        ("MPICH 5.0", "mpiexec"),
        ("Intel MPI 2021.19", "mpiexec"),
        ("Slurm", "srun"),
    ]
