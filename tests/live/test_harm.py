"""Correct jobs that an observer can easily break. Each must end as it does alone."""

import shutil
import subprocess
from pathlib import Path

import pytest

from mpiwhy.probe import LIBRARY
from mpiwhy.probe.build import LIBC_FUNCTIONS
from mpiwhy.recording import records
from tests.support.jobs import (
    IS_ROOT,
    MPIWHY,
    build_what_is_named,
    environment,
    execute,
    observe,
    offline,
    require,
    stack_named,
)
from tests.support.stacks import PROGRAMS

full = pytest.mark.full
OMPI, MPICH40, MPICH = "openmpi-4.1", "mpich-4.0", "mpich-5.0"
IMPATIENT = "--hang-after 2 --stop-on-hang"
WAYS = {
    "run": f"{MPIWHY} run --out $OUT {IMPATIENT} --",
    "cure": f"{MPIWHY} run --out $OUT {IMPATIENT} --cure --",
    "guard": f'eval "$({MPIWHY} guard)";',
}
# fmt: off
QUICK = {
    "two-libraries": (MPICH40, "mpiexec.mpich -n 2 python3 two_libraries.py", "sum 2"),
    "fork-handler": (MPICH40, "mpiexec.mpich -n 1 ./fork_handler", "\n0 children failed"),
    "constructor-calls-mpi": (MPICH40, "mpiexec.mpich -n 1 ./loads_plugin", "loaded"),
    "setenv-race": (MPICH40, "sh -ec 'for i in $(seq 10); do ./setenv_race; PMI_RANK=0 ./setenv_race; done; echo done'", "done"),
}
SLOW = {
    "timed-recv": (MPICH40, "mpiexec.mpich -n 1 ./timed_recv", "got the reply"),
    "jumping-handler": (MPICH40, "mpiexec.mpich -n 2 ./jumping_handler", "done"),
    "listener": (MPICH, "mpiexec -n 2 python outside_tool.py", "done"),
    "long-reduce": (OMPI, "mpiexec.openmpi -n 2 ./long_reduce", "done"),
    "probing-search": (OMPI, "mpiexec.openmpi -n 2 ./probing_search", "done"),
}
# fmt: on


def shell(stack, script, tmp_path):
    build_what_is_named(stack, [script])
    env = environment(stack, {"OUT": str(tmp_path)})
    done = execute(offline(["sh", "-c", script]), env=env, cwd=stack.directory)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def library(stack, name):
    return stack.build(name, "-shared", "-fPIC", "-w", output=f"{name}.so")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", [*QUICK, *(pytest.param(name, marks=full) for name in SLOW)])
def test_it_ends_as_it_does_alone(case, way, tmp_path):
    name, line, prints = (QUICK | SLOW)[case]
    stack = stack_named(name)
    for each in ("libparallel", "libserial", "libstartup"):
        library(stack, each)
    status, stdout, stderr = shell(stack, f"{WAYS[way]} {line}", tmp_path)
    assert (status, prints in "\n" + stdout) == (0, True), stderr
    assert "suspected hang" not in stderr.rpartition("moved again")[2]


def test_only_the_real_library_is_watched_beside_one_with_stubs(tmp_path):
    stack = stack_named(MPICH40)
    library(stack, "libparallel"), library(stack, "libserial")
    seen = observe(stack, QUICK["two-libraries"][1], tmp_path)
    calls = [final.rows[0].calls for final in seen.records(records.Final)]
    assert [count for count in calls if count] == [
        1,
        1,
    ]  # python3 may be a script that starts others


def test_a_library_that_is_unloaded_and_loaded_again_is_watched(tmp_path):
    stack = stack_named(MPICH)
    source = PROGRAMS / "libtiny_mpi.c"
    subprocess.run(
        ["cc", "-shared", "-fPIC", source, "-o", stack.directory / "libtiny_mpi.so"], check=True
    )
    seen = observe(stack, "python reloading.py", tmp_path)
    assert [final.rows[0].calls for final in seen.records(records.Final)] == [7]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "what", ["libraries", "children", "bad-pointer", "loader-error", "loader-busy"]
)
@pytest.mark.quick("-run", "libraries-", "children-")
def test_a_program_cannot_tell_its_hooks_from_the_calls(what, way, tmp_path):
    """Three ranks trip the guard. Their libraries show one that a hook loaded, as backtrace does."""
    stack = stack_named(MPICH40)
    line = f"mpiexec.mpich -n 1 ./observant {what} : -n 2 ./hello"
    alone, observed = (shell(stack, f"{prefix} {line}", tmp_path) for prefix in ("", WAYS[way]))
    assert observed[:2] == alone[:2]
    assert (alone[0], bool(alone[1]), "mpiwhy: " in observed[2]) == (0, True, True)


@pytest.mark.parametrize("way", WAYS)
def test_a_program_that_asks_finds_no_mpi_that_is_not_there(way, tmp_path):
    program = tmp_path / "without_mpi"
    subprocess.run(["cc", "-pthread", PROGRAMS / "without_mpi.c", "-o", program], check=True)
    status, stdout, _ = shell(stack_named(MPICH), f"{WAYS[way]} mpiexec {program}", tmp_path)
    assert (status, stdout) == (0, "linked 0, found 0\nchild 0\n")


def test_the_probe_uses_nothing_that_reads_the_environment_locks_or_loads():
    listing = subprocess.check_output(["nm", "-D", LIBRARY], text=True).splitlines()
    names = {
        kind: {line.split()[-1] for line in listing if line[17] in kind} for kind in ("Uw", "T")
    }
    assert names["Uw"] <= {*LIBC_FUNCTIONS, "environ", "gnu_get_libc_version"}
    forbidden = {"getenv", "dlsym", "dlopen", "backtrace", "malloc", "pthread_atfork", "opendir"}
    assert forbidden.isdisjoint(LIBC_FUNCTIONS)
    others = {name for name in names["T"] if not name.startswith("mpiwhy_")}
    assert others == {"__gmon_start__", "__asan_default_options", "kokkosp_init_library"}


@pytest.mark.parametrize("name", [OMPI, pytest.param(MPICH40, marks=full)])
def test_a_call_that_an_exception_left_is_no_longer_in_flight(name, tmp_path):
    stack = stack_named(name)
    line = f"{stack.launcher} -n 2 ./throwing_handler"
    seen = observe(stack, line, tmp_path, options=["--hang-after", "1"])
    assert (seen.status, "hang" in seen.stderr) == (0, False)
    rows = [final.rows[0] for final in seen.records(records.Final)]
    assert [row.calls for row in rows] == [101, 101]
    assert all(row.waiting_ms < row.watched_ms / 4 for row in rows)


@full
def test_a_slow_exit_is_placed_and_its_timed_call_does_not_fail(tmp_path):
    seen = observe(stack_named(MPICH40), SLOW["timed-recv"][1], tmp_path)
    assert (seen.stdout, seen.problems) == ("got the reply\n", ["slow-exit"])
    assert "in say_goodbye" in seen.stderr


@pytest.mark.parametrize("flags", [pytest.param("-O0", marks=pytest.mark.full), "-O2"])
def test_a_blocked_thread_has_its_whole_stack_taken_without_a_stop(flags, tmp_path):
    """/proc gives no frame pointer, which code without optimisation needs."""
    stack = stack_named(MPICH)
    program = stack.build("trouble", flags, output=f"trouble{flags}")
    options = ["--hang-after", "1", "--stop-on-hang"]
    seen = observe(stack, f"mpiexec -n 1 {program} finalize-forever", tmp_path, options=options)
    functions = [[f.function for f in trace.frames] for trace in seen.records(records.Trace)]
    (frames,) = [names for names in functions if "at_finalize" in names]
    assert (frames[:2], frames[-4], frames[-1]) == (["pause", "at_finalize"], "main", "_start")


def test_a_large_environment_keeps_the_job_whole(tmp_path):
    padding = {f"A_{number}": "x" * 3000 for number in range(150)}
    seen = observe(stack_named(MPICH), "mpiexec -n 2 ./hello", tmp_path, variables=padding)
    assert (seen.job["ranks_observed"], seen.job["launcher"]["name"]) == (2, "mpich")


def test_ranks_that_find_the_agents_queue_full_are_neither_lost_nor_held_up(tmp_path):
    require(IS_ROOT, "root")
    small_queue = ["sh", "-c", 'echo 2 >/proc/sys/net/core/somaxconn; exec "$@"', "sh"]
    script = "kill -STOP $PPID; mpiexec -n 12 ./hello; kill -CONT $PPID; sleep 1"
    seen = observe(stack_named(MPICH), ["sh", "-c", script], tmp_path, lab=small_queue)
    assert (seen.status, seen.job["ranks_observed"]) == (0, 12)


def test_a_rank_in_a_container_is_read_from_its_own_files(tmp_path):
    require(IS_ROOT, "root")
    stack, inside = stack_named(MPICH), tmp_path / "app"
    shutil.copy(stack.build("chatty"), inside)  # the host has another program under that name
    script = f"mount --bind ./trouble {inside}; exec {inside} deadlock"
    line = ["mpiexec", "-n", "2", "unshare", "--mount", "sh", "-ec", script]
    seen = observe(stack, line, tmp_path, options=["--hang-after", "1", "--stop-on-hang"])
    assert "wait_for_neighbour at " in seen.stderr
    waits = [status.waiting for status in seen.records(records.Status) if status.waiting]
    assert {wait.site.function for wait in waits} == {"main", "wait_for_neighbour"}


def test_an_mpi_that_the_probe_did_not_hear_of_is_not_called_healthy(tmp_path):
    """A program that is built for gprof takes the loader's calls for itself."""
    stack, source = stack_named(MPICH), tmp_path / "late.c"
    source.write_text(
        "#include <dlfcn.h>\n#include <unistd.h>\n"
        "int main(int n, char **words) { void *mpi = dlopen(words[1], RTLD_NOW);"
        '((int (*)())dlsym(mpi, "MPI_Init"))(0, 0); sleep(1); return ((int (*)())dlsym(mpi, "MPI_Finalize"))(); }'
    )
    subprocess.run(["cc", "-pg", "-rdynamic", source, "-o", tmp_path / "late"], check=True)
    mpi = next(Path(stack.prefix).glob("lib/libmpi.so.12"))
    line = f"GMON_OUT_PREFIX={tmp_path}/g mpiexec -n 1 {tmp_path}/late {mpi}"
    seen = observe(stack, line, tmp_path)
    assert (seen.status, seen.result["verdict"]) == (0, "unknown")
    assert "could not wrap" in seen.result["not_observed"][0]["cause"]


@pytest.mark.parametrize("name", [pytest.param(OMPI, marks=pytest.mark.full), MPICH])
def test_a_launcher_that_refuses_its_line_inside_a_script_is_not_missed(name, tmp_path):
    stack = stack_named(name)
    script = f"{stack.launcher} --no-such-flag -n 2 ./hello; {stack.launcher} -n 2 ./hello"
    seen = observe(stack, ["sh", "-c", script], tmp_path)
    assert (seen.status, seen.result["verdict"]) == (0, "problems")
    assert seen.problems == ["launch-failed"]
    assert "--no-such-flag" in str(seen.first["observations"])


def test_looking_at_an_exception_runs_none_of_its_code(tmp_path):
    line = f"{WAYS['run']} mpiexec -n 1 python odd_exception.py"
    status, stdout, stderr = shell(stack_named(MPICH), line, tmp_path)
    assert (status, stdout) == (1, "")
    assert "raised ConfigError" in stderr


def test_the_last_output_of_a_rank_that_fails_as_another_is_reaped_arrives(tmp_path):
    require(shutil.which("strace"), "strace")
    stack = stack_named("openmpi-5.0")
    held_up = "strace -o /dev/null -e trace=wait4 -e inject=wait4:delay_enter=100ms"
    line = f"{held_up} mpiexec --mca pml ob1 --mca btl self,sm -n 2 {stack.build('last_words')}"
    command = offline([MPIWHY, "run", "--", *line.split()])
    done = execute(command, cwd=tmp_path, env=environment(stack))
    assert (done.returncode, done.stdout) == (42, b"last words\n"), done.stderr
