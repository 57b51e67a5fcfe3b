"""The candidates for stored recordings of real jobs, and their other spellings."""

import shlex

import pytest

from mpiwhy.experiments.fix.candidates import Line, candidates_for
from mpiwhy.launchers.settings import as_file_entries
from mpiwhy.model.build.run import build_run
from mpiwhy.rules.context import RuleContext
from mpiwhy.wording import shell_line
from tests.support.judging import judged, stored


def candidates(name, tmp_path):
    run = build_run(stored(name, tmp_path))
    return candidates_for(RuleContext(run), Line(run.command))


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("inflated-slots", ["mpi_yield_when_idle 1"]),
        ("inflated-slots-5", ["mpi_yield_when_idle 1", "strategy nanosleep --mca threads_pthreads_nanosleep_time 1 ", "nanosleep_time 100000"]),
        ("openmp-per-rank", ["OMP_NUM_THREADS=1 mpiexec.mpich -n", "-bind-to core", "OMP_WAIT_POLICY=passive"]),
        ("blas-per-rank", ["OPENBLAS_NUM_THREADS=1 mpiexec -n", "-bind-to core"]),
        ("default-binding", ["PE=2", "--bind-to none", "OMP_NUM_THREADS=1"]),
        ("proc-bind", ["-bind-to core", "OMP_PROC_BIND=false"]),
        ("tcp-inside-node", ["btl vader,tcp,self", "btl self,vader"]),
        ("spin-mpich-40", []),
        ("slow-init-two-nodes", ["async_mpi_init"]),
        ("wrong-launcher", []),
        ("oversubscribed-and-yielding", []),
    ],
)  # fmt: skip
def test_the_printed_fix_comes_first_and_then_its_alternatives(name, parts, tmp_path):
    found = [each.line for each in candidates(name, tmp_path) if not each.line.under_cure]
    lines = [shell_line(line.argv, line.env) for line in found]
    assert len(lines) == len(parts), lines
    for part, line in zip(parts, lines, strict=True):
        assert part in line


@pytest.mark.parametrize(
    ("name", "is_offered"),
    [("spin-mpich-43", True), ("siblings", True), ("slow-init", False), ("late-writer", False)],
)
def test_the_cure_is_offered_for_what_it_can_cure(name, is_offered, tmp_path):
    assert any(each.line.under_cure for each in candidates(name, tmp_path)) == is_offered


def test_fewer_fences_are_unsafe(tmp_path):
    assert [each.safety for each in candidates("five-fences", tmp_path)] == ["unsafe"]


@pytest.mark.parametrize(
    ("name", "variables"),
    [
        ("inflated-slots", {"OMPI_MCA_mpi_yield_when_idle": "1"}),
        ("default-binding", {"OMPI_MCA_rmaps_base_mapping_policy": "slot:PE=2"}),
        ("default-binding-5", {"PRTE_MCA_rmaps_default_mapping_policy": "slot:PE=2"}),
        ("proc-bind", {"HYDRA_BINDING": "core"}),
        ("two-launches", {"OMPI_MCA_hwloc_base_binding_policy": "none"}),
        ("service-thread", None),  # its own --bind-to would win
        ("tcp-inside-node", None),
    ],
)
def test_the_same_fix_as_variables(name, variables, tmp_path):
    assert candidates(name, tmp_path)[0].variables == variables


def test_entries_go_to_the_file_of_their_reader():
    assert as_file_entries({"OMPI_MCA_btl": "self,sm", "PRTE_MCA_x": "1"}, ()) == {
        "~/.openmpi/mca-params.conf": ["btl = self,sm"],
        "~/.prte/mca-params.conf": ["x = 1"],
    }


@pytest.mark.parametrize(
    "more", [{"OMP_NUM_THREADS": "1"}, {"OMPI_MCA_pml": None}, {"OMPI_MCA_exported": "1"}]
)
def test_no_entries_where_a_file_cannot_do_it_all(more):
    assert as_file_entries({"OMPI_MCA_btl": "self", **more}, ["OMPI_MCA_exported"]) == {}


@pytest.mark.parametrize(
    ("name", "is_provable"),
    [("two-launches", True), ("container-quota", False), ("wrong-launcher", False), ("five-fences", False)],
)  # fmt: skip
def test_the_report_says_how_to_prove_a_fix(name, is_provable, tmp_path):
    result, text = judged(stored(name, tmp_path))
    label = "  To time the job with and without the fix: "
    said = [shlex.split(line.removeprefix(label)) for line in text.splitlines() if label in line]
    assert said == [["mpiwhy", "fix", "--", *result["command"]]] * is_provable
