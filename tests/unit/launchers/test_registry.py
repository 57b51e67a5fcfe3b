"""A launcher is one file and one line, and nothing else knows its name."""

import sys
from pathlib import Path

import pytest

import mpiwhy
from mpiwhy.errors import Unpredictable
from mpiwhy.launchers import registry
from mpiwhy.launchers.context import LaunchContext
from mpiwhy.launchers.forwarding import forward
from mpiwhy.launchers.launch import Launch, Remedy
from mpiwhy.launchers.rewrite import spell
from mpiwhy.libraries.mpi import Software
from mpiwhy.schedulers.registry import SCHEDULERS
from mpiwhy.topology.synthetic import parse_description
from tests.support.jobs import execute

SOURCE = Path(mpiwhy.__file__).parent
NEEDED = {"LD_PRELOAD": "/x/libmpiwhy.so", "MPIWHY_RUN": "7"}


@pytest.mark.parametrize(
    ("name", "command"),
    [("pals", "mpiexec"), ("pmi", "mpirun"), ("mvapich", "mpirun_rsh"), ("new", "newrun")],
)
def test_an_unknown_launcher_gets_advice_and_no_flags(name, command):
    words = [command, "-n", "2", "./app"]
    launch = Launch(launcher=Software(name, None), words=words, place=0)
    for remedy in Remedy(cores_per_rank=2), Remedy(numa_node_each=True), Remedy(unbind=True):
        edited = spell(words, {}, [(launch, remedy)])
        assert (edited.argv, edited.env) == (words, {})
        assert [command in advice for advice in edited.left_to_user] == [True]
    machine = parse_description("pack:1 core:2")
    with pytest.raises(Unpredictable):
        registry.launcher_of(launch).predict(LaunchContext(machine, machine.allowed))


@pytest.mark.parametrize("line", ["mpiexec --envnone a", "mpirun_rsh -np 2 h LD_PRELOAD=p.so a"])
def test_the_probe_is_not_forwarded_with_another_launchers_flags(line):
    env = {"PATH": "/none", "HYDRA_ENV": "none"}
    assert forward(line.split(), env, NEEDED)[0] == line.split()


@pytest.mark.parametrize("command", [name for each in SCHEDULERS for name in each.submit_commands])
def test_a_script_that_is_only_submitted_gets_no_probe(command):
    words = [*command.split(), "job.sh"]
    assert forward(words, {"A": "1"}, NEEDED) == (words, {"A": "1"})


def test_a_plain_line_starts_before_any_launcher_is_loaded():
    code = f"""import sys
from mpiwhy.launchers.forwarding import forward
forward("mpirun -n 2 ./app".split(), {{}}, {NEEDED})
print({{"mpiwhy.launchers.base", "re", "typing"}} & set(sys.modules))"""
    env = {"PYTHONPATH": str(SOURCE.parent)}
    assert execute([sys.executable, "-S", "-c", code], env=env).stdout == b"set()\n"
