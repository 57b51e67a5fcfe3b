import pytest

from tests.support.scripts import check

__all__ = ["check"]


def job(*lines, options="-N2 --ntasks-per-node=4 -c4"):
    return "\n".join(["#!/bin/bash", f"#SBATCH {options}", *lines, ""])


def gate(check, text, rule="problem", launcher="srun-24.05", threads=("--threads", "4")):
    (found,) = check(text, launcher, options=["--fail-on", rule, *threads])["gates"]
    return found["passed"], found["why"]


@pytest.mark.parametrize("rule", ["problem", "thread-oversubscription", "launch-failed"])
@pytest.mark.parametrize("setup", ["module load solver", "source venv/bin/activate", "ml solver"])
def test_a_sound_script_passes_and_the_gate_names_what_it_did_not_see(check, rule, setup):
    passed, why = gate(check, job(setup, "srun ./a"), rule)
    assert passed
    assert f"`{setup}` on line 3 and which CPUs each rank may use on line 4" in why


def test_so_does_an_mpirun_on_a_part_of_a_node(check):
    text = job("module load solver", "mpirun ./a", options="-N1 -n4")
    assert gate(check, text, launcher="openmpi-5.0", threads=("--threads", "1"))[0]


@pytest.mark.parametrize(
    ("lines", "rule", "threads", "words"),
    [
        (["srun ./a"], "problem", "16", "would run 64 threads"),
        (["srun ./a"], "problem", "", "the threads of ./a"),
        (["source settings.sh", "srun ./a"], "problem", "4", "`source settings.sh` on line 4"),
        (["srun ./a", "srun -n $(count) ./a"], "problem", "4", "each rank may use on line 5"),
        (["srun ./a"], "numa-placement", "4", "only their number was predicted"),
        (["srun ./a"], "shared-cores", "4", "only their number was predicted"),
    ],
)
def test_what_is_wrong_or_could_be_known_still_fails(check, lines, rule, threads, words):
    text = job("module load solver", *lines)
    passed, why = gate(check, text, rule, threads=["--threads", threads] if threads else [])
    assert not passed
    assert words in why
