"""Fences and connections, against what the libraries and the kernel say themselves."""

import re
import shutil

import pytest

from tests.cases import OB1, TCP
from tests.support import labs
from tests.support.jobs import observe, require, stack_named

full = pytest.mark.full


def counts(init, finalize, run=0):
    return {"init": init, "run": run, "finalize": finalize}


@pytest.mark.parametrize(
    ("name", "flags", "kinds"),
    [
        ("openmpi-4.1", "", "CB B"),
        ("openmpi-5.0", OB1, "CBCB B"),
        pytest.param("openmpi-5.0", f"{OB1} --mca async_mpi_init 1", "CC B", marks=full),
    ],
)
def test_fences_agree_with_the_log_of_pmix(name, flags, kinds, tmp_path):
    stack = stack_named(name)
    verbose = {"PMIX_MCA_pmix_client_fence_verbose": "5"}
    seen = observe(stack, f"{stack.launcher} {flags} -n 2 ./hello", tmp_path, variables=verbose)
    in_init, in_finalize = kinds.split()
    assert seen.job["fences"] == counts(len(in_init), len(in_finalize))
    assert seen.stderr.count("fence_nb called") == 2 * len(in_init + in_finalize)
    fences = seen.job["fence_times"]
    assert "".join("BC"[each["collects_data"]] for each in fences) == in_init + in_finalize
    assert all(0 < each["shortest_s"] <= each["longest_s"] for each in fences)
    assert [each["caller"] for each in fences[-2:]] == ["ompi_mpi_init", "ompi_mpi_finalize"]
    has_extra = any(each["rule"] == "extra-fences" for each in seen.result["findings"])
    assert has_extra == (len(in_init) > 2)


@pytest.mark.parametrize(
    "name",
    ["mpich-4.0", *(pytest.param(n, marks=full) for n in ("mpich-4.3", "mpich-5.0", "intel"))],
)
def test_barriers_agree_with_the_wire(name, tmp_path):
    require(shutil.which("strace"), "strace")
    stack, log = stack_named(name), tmp_path / "wire"
    line = f"{stack.launcher} -n 1 strace -e trace=write -o {log} ./hello : -n 1 ./hello"
    seen = observe(stack, line, tmp_path)
    assert sum(seen.job["fences"].values()) == log.read_text().count("cmd=barrier_in") > 0
    assert name != "mpich-4.0" or seen.job["fences"] == counts(3, 1)
    assert all(each["longest_s"] for each in seen.job["fence_times"])
    assert "extra-fences" not in seen.stderr


def test_barriers_of_pmi2_across_nodes(shared):
    line = (
        f"srun --mpi=pmi2 -N2 sh -c 'exec strace -e trace=write -o {shared}/$SLURM_PROCID ./hello'"
    )
    seen = observe(stack_named("mpich-5.0"), line, shared, labs.slurm())
    on_the_wire = len(re.findall("cmd=(kvs-fence|barrier_in)", (shared / "0").read_text()))
    assert sum(seen.job["fences"].values()) == on_the_wire > 0


def test_a_fence_is_timed_up_to_its_completion(tmp_path):
    seen = observe(stack_named("openmpi-4.1"), "mpiexec.openmpi -n 2 ./trouble late", tmp_path)
    first = seen.job["fence_times"][0]
    assert first["longest_s"] > first["shortest_s"] + 0.5  # rank 1 sleeps for 1.2 s
    assert (seen.first["rule"], seen.first["evidence"]["late_rank"]) == ("slow-start", 1)


def test_what_cannot_be_seen_is_null(tmp_path):
    stack = stack_named("openmpi-4.1")
    line = "mpiexec.openmpi --mca pml ob1 --mca btl self,vader -n 2 ./chatty 10 10"
    assert observe(stack, line, tmp_path).job["connections"] is None
    without_mpi = observe(stack, "mpiexec.openmpi -n 2 ./burn 0.1", tmp_path).job
    assert (without_mpi["fences"], without_mpi["connections"]) == (None, None)


def test_a_pair_counts_once_in_the_phase_that_joined_it(tmp_path):
    stack = stack_named("openmpi-4.1")
    early = observe(stack, f"{TCP} --mca mpi_preconnect_mpi 1 -n 8 ./goodbye", tmp_path)
    assert (early.job["connections"], early.problems) == (counts(28, 0), [])
    working = observe(stack, f"{TCP} -n 4 ./all_to_all 2 100000", tmp_path)
    assert working.job["connections"] == counts(0, 0, run=6)
