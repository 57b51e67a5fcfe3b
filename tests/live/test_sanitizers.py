"""The probe under AddressSanitizer and UBSan, and programs that bring a sanitizer of their own."""

import subprocess

import pytest

from mpiwhy.probe.build import build
from tests.support import labs
from tests.support.jobs import MPIWHY, environment, execute, observe, offline, require, stack_named
from tests.support.stacks import PROGRAMS, STACKS

pytestmark = pytest.mark.full
FLAGS = ["-O0", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Wl,-z,undefs"]
OMPI, MPICH = "openmpi-4.1", "mpich-5.0"


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    """A script that runs its arguments with the instrumented probe in place of the usual one."""
    folder = tmp_path_factory.mktemp("sanitized")
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    require(runtime.startswith("/"), "gcc's AddressSanitizer")
    early_start = ["-D__gmon_start__=earliest_hook", str(PROGRAMS / "sanitizer_first.c")]
    build(str(folder / "libmpiwhy.so"), [*FLAGS, *early_start])
    script = folder / "sanitized"
    # The probe comes first, as it does in a job. MPI libraries leak, and the probe keeps no heap.
    script.write_text(
        f"#!/bin/sh\nexport LD_PRELOAD={folder}/libmpiwhy.so:{runtime}:{runtime.replace('asan', 'ubsan')}\n"
        'export ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1\nexec "$@"\n'
    )
    script.chmod(0o755)
    return script


def stress(stack, way, ranks=2):
    flags = ["--oversubscribe"] * (stack.library == "openmpi")
    return [stack.launcher, *flags, "-n", str(ranks), stack.build("stress"), way]


def assert_clean(seen, processes):
    assert "Sanitizer" not in seen.stderr
    assert "runtime error" not in seen.stderr
    assert (seen.status, seen.stdout.count("done")) == (0, processes)
    assert sum(job["ranks_observed"] for job in seen.result["jobs"]) == processes
    assert all(job["library"] for job in seen.result["jobs"])


@pytest.mark.parametrize(
    ("way", "complaint"),
    [
        ("freed", "AddressSanitizer: heap-use-after-free"),
        ("misaligned", "runtime error: load of misaligned address"),
    ],
)
def test_the_sanitizers_do_watch_the_probe(sanitized, way, complaint, tmp_path):
    stack = stack_named(MPICH)
    seen = observe(stack, [sanitized, *stress(stack, way, 1)], tmp_path)
    assert seen.status != 0
    innermost = seen.stderr.partition(complaint)[2].partition("#0 ")[2].partition("\n")[0]
    assert "/probe/c/wrappers.h:" in innermost


@pytest.mark.parametrize("name", STACKS)
def test_threads_that_all_call_mpi(sanitized, name, tmp_path):
    stack = stack_named(name)
    assert_clean(observe(stack, [sanitized, *stress(stack, "multiple")], tmp_path), 2)


@pytest.mark.parametrize("name", [OMPI, MPICH])
@pytest.mark.parametrize(("way", "processes"), [("threads", 1), ("fork", 1), ("spawn", 2)])
def test_threads_and_processes_that_come_and_go(sanitized, name, way, processes, tmp_path):
    stack = stack_named(name)
    assert_clean(observe(stack, [sanitized, *stress(stack, way, 1)], tmp_path), processes)


@pytest.mark.parametrize("name", ["openmpi-5.0", "mpich-4.3", MPICH])
def test_repeated_sessions(sanitized, name, tmp_path):
    stack = stack_named(name)
    # Open MPI aborts when it ends for the second time, also without mpiwhy.
    line = [sanitized, *stress(stack, "sessions" if stack.library == "openmpi" else "restart")]
    assert_clean(observe(stack, line, tmp_path), 2)


@pytest.mark.parametrize("name", [OMPI, "mpich-4.0", MPICH])
@pytest.mark.parametrize("options", [["--cure"], ["--idle", "sleep"]], ids=["cure", "idle"])
def test_a_cure(sanitized, name, options, tmp_path):
    stack = stack_named(name)
    line = [sanitized, *stress(stack, "multiple")]
    assert_clean(observe(stack, line, tmp_path, options=options), 2)


def test_starting_the_agent_of_another_node(sanitized, shared):
    stack = stack_named(MPICH)
    line = ["mpiexec", "-hosts", "node2", "-n", "2", sanitized, stack.build("stress"), "multiple"]
    # With the usual probe, the script would start the agent.
    (shared / "launch").write_text("unset LD_PRELOAD; " + " ".join(map(str, line)))
    assert_clean(observe(stack, ["sh", shared / "launch"], shared, lab=labs.cluster(2)), 2)


def guarded(stack, line):
    script = f'eval "$({MPIWHY} guard)"; exec "$@"'
    env = environment(stack, {"ASAN_OPTIONS": "detect_leaks=0", "OMP_NUM_THREADS": "2"})
    done = execute(offline(["sh", "-c", script, "sh", *line]), env=env)
    assert done.returncode == 0, done.stderr.decode()
    return done.stderr.decode()


def test_a_guard_that_trips(sanitized):
    stack = stack_named(MPICH)
    stderr = guarded(stack, [sanitized, "mpiexec", "-n", "2", stack.build("hybrid"), "1", "1"])
    assert stderr.startswith("mpiwhy: warning, thread-oversubscription")


@pytest.mark.parametrize("flags", [[], ["-static-libasan"]], ids=["shared", "static"])
def test_a_program_with_its_own_address_sanitizer(flags, tmp_path):
    stack = stack_named(MPICH)
    output = f"stress_asan{len(flags)}"
    program = stack.build("stress", "-fsanitize=address", *flags, output=output)
    line = ["mpiexec", "-n", "2", program, "multiple"]
    variables = {"ASAN_OPTIONS": "detect_leaks=0"}
    assert_clean(observe(stack, line, tmp_path, variables=variables, options=["--cure"]), 2)
    assert "Sanitizer" not in guarded(stack, line)
