"""Sets up what a case needs around it, and checks a result against the case."""

import platform
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

from tests.support.jobs import (
    IS_ROOT,
    LAB,
    TWO_CPUS,
    build_what_is_named,
    environment,
    observe,
    offline,
    require,
    split_settings,
    stack_named,
    started,
)

PMIX = Path("/usr/lib", f"{platform.machine()}-linux-gnu", "pmix2")


def prepare(case):
    stack = stack_named(case.stack)
    require(TWO_CPUS == [0, 1], "CPUs 0 and 1, as launchers bind from the first")
    for program in ("lmp", "mpiexec.mpich", "mpiexec.openmpi"):
        require(program not in case.line or shutil.which(program), program)
    if case.quota:
        require(IS_ROOT and Path("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").exists(), "root, cgroup v1")
    if "pmix_calls" in case.line:
        require(PMIX.exists(), "libpmix-dev")
        stack.build("pmix_calls", f"-I{PMIX}/include", f"-L{PMIX}/lib", "-lpmix")
    stack.directory.mkdir(parents=True, exist_ok=True)
    build_what_is_named(stack, [case.line, case.neighbour])
    return stack


def surroundings(case, stack):
    around = ExitStack()
    if case.neighbour:
        command = offline(["timeout", "100", *case.neighbour.split()])
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        around.enter_context(started(command, cwd=stack.directory, env=environment(stack), **quiet))
    return around


def lab_of(case):
    return [LAB / "quota.sh", case.quota] if case.quota else []


def observe_case(case, scratch, line=None):
    stack = prepare(case)
    with surroundings(case, stack):
        return observe(stack, line or case.line, scratch, lab=lab_of(case))


def check(case, result, text):
    problems = [finding for finding in result["findings"] if finding["severity"] == "problem"]
    assert result["exit_code"] == 0
    assert result["not_observed"] == []
    assert [finding["rule"] for finding in problems] == ([case.rule] if case.rule else [])
    assert case.says in " ".join(text.split())
    if case.rule:
        commands = [fix for fix in problems[0]["fixes"] if fix["argv"]]
        assert problems[0]["fixes"]
        assert bool(commands) == bool(case.fix)
        if case.fix:
            variables = split_settings(case.line)[0] | commands[0]["env"]
            assert (variables, commands[0]["argv"]) == split_settings(case.fix)
