"""One build of the probe serves every MPI, language and way to start."""

import re
import shutil

import pytest

from mpiwhy.model.build.run import build_run
from mpiwhy.probe.calls import CALLS
from mpiwhy.recording import records
from mpiwhy.recording.reader import read_directories
from tests.support.jobs import observe, require, stack_named
from tests.support.stacks import STACKS


def calls_counted(seen):
    return sorted(sum(row.calls for row in final.rows) for final in seen.records(records.Final))


def pools_at_work(seen):
    run = build_run(read_directories([str(seen.directory)]))
    return {thread.pool.name for job in run.jobs for rank in job.ranks for thread in rank.threads}


def assert_whole_life_seen(seen, stack):
    job = seen.job
    assert (seen.status, seen.result["not_observed"], job["ranks"]) == (0, [], 2)
    assert job["library"]["name"] == job["launcher"]["name"] == stack.library
    for software in ("library", "launcher"):
        assert job[software]["version"].startswith(stack.name.partition("-")[2] or "2021")
    assert None not in job["phases_s"].values()
    assert 0 < sum(job["phases_s"].values()) <= seen.result["wall_s"] + 0.011  # a clock tick


@pytest.mark.parametrize("name", STACKS)
def test_c(name, tmp_path):
    stack = stack_named(name)
    seen = observe(stack, f"{stack.launcher} -n 2 ./chatty 100 10", tmp_path)
    assert_whole_life_seen(seen, stack)
    assert calls_counted(seen) == [101, 101]
    assert {status.world_size for status in seen.records(records.Status)} - {None} == {2}


@pytest.mark.parametrize("name", [name for name, stack in STACKS.items() if stack.requirement])
def test_mpi4py(name, tmp_path):
    stack = stack_named(name)
    seen = observe(stack, "mpiexec -n 2 python reductions.py 100", tmp_path)
    assert_whole_life_seen(seen, stack)
    assert calls_counted(seen) == [100, 100]


@pytest.mark.full
@pytest.mark.parametrize(
    ("program", "written"),
    [("python reductions.py 150000", "MPI_Allreduce"), ("./sessions 500000", "MPI_Allreduce_c")],
)
def test_a_call_has_the_name_that_the_user_wrote(program, written, tmp_path):
    seen = observe(stack_named("mpich-5.0"), f"mpiexec -n 2 {program}", tmp_path)
    calls = {call for status in seen.records(records.Status) for call in status.ms_in_call}
    assert {call for call in calls if "Allreduce" in call} == {written}


@pytest.mark.parametrize("name", ["openmpi-4.1", "mpich-4.0"])
@pytest.mark.parametrize("program", ["use_mpi", "use_mpi_f08"])
@pytest.mark.parametrize("binding", ["LD_BIND_NOW=", "LD_BIND_NOW=1"])
@pytest.mark.quick("LD_BIND_NOW=1")
def test_fortran(name, program, binding, tmp_path):
    stack = stack_named(name)
    require(shutil.which("gfortran"), "gfortran")
    seen = observe(stack, f"{binding} {stack.launcher} -n 2 ./{program}", tmp_path)
    assert_whole_life_seen(seen, stack)
    assert calls_counted(seen) == [100, 100]


@pytest.mark.parametrize(
    ("name", "program"),
    [(name, "./sessions 100") for name, stack in STACKS.items() if stack.has_sessions]
    + [(name, "python sessions_only.py") for name in ("openmpi-5.0", "mpich-5.0")],
)
@pytest.mark.quick("openmpi-5.0-./", "mpich-5.0")
def test_sessions(name, program, tmp_path):
    stack = stack_named(name)
    seen = observe(stack, f"{stack.launcher} -n 2 {program}", tmp_path)
    assert_whole_life_seen(seen, stack)
    assert calls_counted(seen) == [102, 102]


def test_a_program_started_without_a_launcher(tmp_path):
    seen = observe(stack_named("mpich-5.0"), "./chatty 100 10", tmp_path)
    assert (seen.job["launcher"], seen.job["ranks"], seen.problems) == (None, 1, [])


PARAMETERS = {
    ".": r".*",
    "a": r"MPI_Request (\*?request|array_of_requests\[\])",
    "b": r"(const )?void \*(send|recv)buf",
    "c": r"MPI_Comm (comm|comm_old|local_comm|intercomm)",
    "d": r"int dest",
    "f": r"int \*(flag|outcount)",
    "g": r"int (send)?tag",
    "h": r"int (recv)?tag",
    "i": r"int (\*ind[e]?x|array_of_indices\[\])",
    "k": r"int color",
    "m": r"int (in)?count",
    "n": r"(int|MPI_Count) \w*count",
    "N": r"const (int|MPI_Count) recvcounts\[\]",
    "o": r"MPI_Op op",
    "p": r"int target_rank",
    "q": r"MPI_Request \*request",
    "r": r"int root",
    "s": r"int source",
    "t": r"MPI_Datatype \w+",
    "w": r"MPI_(Win win|File fh)",
    "x": r"MPI_(Comm|Win|File) \*\w+",
    "z": r"MPI_(Comm|Win|File) \*\w+",
}


def test_the_table_agrees_with_the_prototypes_of_mpich():
    headers = (stack_named("mpich-5.0").prefix / "include").glob("mpi*.h")
    text = re.sub(r"/\*.*?\*/", "", "".join(path.read_text() for path in headers), flags=re.S)
    for call in CALLS[1:]:
        parameters = re.search(rf"\bint {call.name}\s*\(([^)]*)\)", text)[1].split(",")
        assert len(parameters) - (parameters == ["void"]) == len(call.letters), call.name
        for letter, parameter in zip(call.letters, parameters, strict=False):
            assert re.fullmatch(PARAMETERS[letter], " ".join(parameter.split())), call.name


@pytest.mark.parametrize("name", ["openmpi-4.1", "mpich-5.0"])
@pytest.mark.parametrize("how", ["preloaded", "linked"])
@pytest.mark.quick("preloaded-openmpi", "linked-mpich")
def test_a_profiler_beside_ours_sees_every_call_and_its_caller(name, how, tmp_path):
    stack = stack_named(name)
    profiler = stack.build("profiler", "-shared", "-fPIC", output="libprofiler.so")
    program = stack.build("chatty", *[profiler] * (how == "linked"), output=f"{how}_chatty")
    variables = {"LD_PRELOAD": str(profiler)} if how == "preloaded" else {}
    seen = observe(
        stack, [stack.launcher, "-n", "2", program, "100", "10"], tmp_path, variables=variables
    )
    assert_whole_life_seen(seen, stack)
    assert seen.stdout.count(f"profiled 100 calls from {program.name}") == 2
    assert calls_counted(seen) == [101, 101]


@pytest.mark.parametrize("name", ["openmpi-4.1", "mpich-4.0"])
@pytest.mark.quick("mpich")
def test_ranks_that_fork_and_exec(name, tmp_path):
    """Not on Hydra 5, which now and then kills the job when a rank execs, also without mpiwhy."""
    stack = stack_named(name)
    seen = observe(stack, f"{stack.launcher} -n 2 ./forking", tmp_path)
    assert_whole_life_seen(seen, stack)
    assert seen.stdout == "replaced\n" * 2


def test_a_rank_inside_a_wrapper_script(tmp_path):
    stack = stack_named("mpich-5.0")
    seen = observe(stack, "mpiexec -n 2 sh -c 'date >/dev/null; ./chatty 100 10; true'", tmp_path)
    assert_whole_life_seen(seen, stack)


def test_a_program_built_with_address_sanitizer(tmp_path):
    stack = stack_named("mpich-5.0")
    program = stack.build("hybrid", "-fsanitize=address", output="sanitized")
    line = f"ASAN_OPTIONS=detect_leaks=0 mpiexec -n 2 {program} 3 10"
    assert_whole_life_seen(observe(stack, line, tmp_path), stack)


def test_thousands_of_short_threads_take_as_many_lanes_as_lived_at_once(tmp_path):
    seen = observe(stack_named("mpich-5.0"), "mpiexec -n 1 ./threads 1000 100000 3", tmp_path)
    lanes = [lane for each in seen.records(records.Lanes) for lane in each.lanes]
    (final,) = seen.records(records.Final)
    rows = [row for lane, row in zip(lanes, final.rows, strict=True) if lane.symbol == "compute"]
    assert 1 <= len(rows) <= 3
    assert sum(row.slices for row in rows) >= 3000


def test_threads_that_end_between_two_ticks_keep_their_cpu_time(tmp_path):
    script = "TIMEFORMAT='used %U %S'; time ./threads 300 500000 1"
    seen = observe(stack_named("mpich-5.0"), ["mpiexec", "-n", "1", "bash", "-c", script], tmp_path)
    used_s = sum(map(float, re.search(r"used (\S+) (\S+)", seen.stderr).groups()))
    recorded_us = sum(row.run_us for final in seen.records(records.Final) for row in final.rows)
    assert recorded_us / 1e6 == pytest.approx(used_s, rel=0.15)


@pytest.mark.parametrize(
    ("name", "line", "pools"),
    [
        ("openmpi-4.1", "mpiexec.openmpi -n 1 ./hello", {"PMIx"}),
        (
            "mpich-4.0",
            "OMP_NUM_THREADS=2 mpiexec.mpich -n 1 ./hybrid 1 1",
            {"UCX", "OpenMP (libgomp)"},
        ),
        ("mpich-5.0", "mpiexec -n 1 sh -c 'python blas.py; true'", {"OpenBLAS"}),
        ("mpich-5.0", "KOKKOS_NUM_THREADS=2 mpiexec -n 1 ./kokkos_threads 1", {"Kokkos Threads"}),
    ],
)
def test_threads_are_attributed_to_what_started_them(name, line, pools, tmp_path):
    require(shutil.which("c++"), "a C++ compiler")
    assert pools <= pools_at_work(observe(stack_named(name), line, tmp_path))


def test_threads_of_llvm_openmp(tmp_path):
    stack = stack_named("mpich-5.0")
    require(shutil.which("clang"), "clang with libomp")
    program = stack.build("hybrid", output="hybrid_clang", env={"MPICH_CC": "clang"})
    assert "OpenMP (libomp)" in pools_at_work(
        observe(stack, f"mpiexec -n 1 {program} 1 1", tmp_path)
    )


@pytest.mark.full
def test_threads_of_mkl(tmp_path):
    stack = stack_named("mpich-4.3")
    stack.pip_install("mkl==2024.2.2")
    line = "MKL_THREADING_LAYER=GNU MKL_NUM_THREADS=2 mpiexec -n 2 python mkl_products.py 600"
    seen = observe(stack, line, tmp_path)
    assert seen.problems == ["thread-oversubscription"]
    assert seen.first["fixes"][0]["env"] == {"MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    assert "MKL" in pools_at_work(
        observe(
            stack,
            "MKL_NUM_THREADS=2 MKL_DYNAMIC=false mpiexec -n 1 python mkl_products.py 3000",
            tmp_path,
        )
    )
