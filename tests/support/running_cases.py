"""Sets up what a case needs around it, and checks a result against the case."""

import platform
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.cases import PROVEN
from tests.support import labs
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
from tests.support.stacks import PROGRAMS

PMIX = Path("/usr/lib", f"{platform.machine()}-linux-gnu", "pmix2")


def prepare(case):
    stack = stack_named(case.stack)
    names_a_cpu = re.search("taskset|first_cpu", case.line + case.neighbour)
    require(not names_a_cpu or TWO_CPUS == [0, 1], "CPUs 0 and 1, which its line names")
    for program in ("lmp", "mpiexec.mpich", "mpiexec.openmpi", "numactl"):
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
    if case.quota:
        return [LAB / "quota.sh", case.quota]
    entrances = {
        "": list,
        "no-dns": labs.no_dns,
        "little-memory": labs.little_memory,
        "less-memory": lambda: labs.little_memory("200M"),
        "torch-memory": lambda: labs.little_memory("900M"),
        "background": lambda: [sys.executable, PROGRAMS / "in_background.py"],
        "terminal": lambda: [*labs.cluster(), sys.executable, PROGRAMS / "in_foreground.py"],
        "cluster": labs.cluster,
        "slurm": labs.slurm,
        "flux": labs.flux,
        "guest": labs.guest,
        "slurm-guest": lambda: labs.slurm(big=True),
    }
    gpus, entrance = labs.gpus(*case.gpus.split()) if case.gpus else [], entrances[case.lab]()
    return [
        *(entrance + gpus if case.lab == "guest" else gpus + entrance),  # it has its own /sys
        *(["salloc", "-Q", *case.allocation.split()] if case.allocation else []),
    ]


def observe_case(case, line=None):
    stack = prepare(case)
    scratch = (
        stack.directory / "scratch" / (case.name + "-fixed" * bool(line))
    )  # the guest can write only below this folder
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    for name, text in case.home.items():
        (scratch / name).parent.mkdir(exist_ok=True)
        (scratch / name).write_text(text)
    variables, words = split_settings(line or case.line)
    variables |= {"PMIX_MCA_psec": "native"} if "slurm" in case.lab else {}
    variables |= {"HOME": scratch} if case.home else {}
    lab = [*lab_of(case), "env", *(f"{name}={value}" for name, value in variables.items())]
    with surroundings(case, stack):
        return observe(
            stack,
            words,
            scratch,
            lab=lab,
            limit_s=300 if "guest" in case.lab else 60,
            options=case.options.split(),
        )


def rules_in(result, case):
    """The problems, and the notes that a case stands or falls by."""
    emulated = ("slow-start", "slow-exit") if "guest" in case.lab else ()
    return [
        finding
        for finding in result["findings"]
        if finding["rule"] not in (*emulated, *case.allowed)
        and (
            finding["severity"] == "problem"
            or (finding["rule"] == case.rule and case.note)
            or (finding["cost_s"] is None and (case.note or not case.rule))
        )
    ]


def check(case, result, text):
    found = rules_in(result, case)
    assert (result["exit_code"] == 0 and not result["stopped"]) == (case.status == 0)
    assert bool(result["stopped"]) == (case.status == 124)
    assert case.options != PROVEN["options"] or result["stopped"] == "hang"
    gaps = [re.sub(r" after [\d.]+ s$", "", gap["what"]) for gap in result["not_observed"]]
    if "guest" in case.lab and case.rule:
        # Emulated, Python takes 12 to 30 s to start. The finding shows that enough was seen.
        gaps = [gap for gap in gaps if gap != "the CPUs of bignode"]
    assert gaps == list(case.gaps) or "starts no rank" in text
    assert [finding["rule"] for finding in found] == ([case.rule] if case.rule else [])
    said = str(found) if "guest" in case.lab else text  # there a slow start fills the screen
    assert case.says in " ".join(said.split())
    if case.rule:
        commands = [fix for fix in found[0]["fixes"] if fix["argv"]]
        assert found[0]["fixes"]
        assert case.cause in (None, found[0]["cause"])
        assert case.culprits in (None, found[0]["culprits"])
        assert bool(commands) == bool(case.fix)
        if case.fix:
            variables = split_settings(case.line)[0] | commands[0]["env"]
            variables = {name: value for name, value in variables.items() if value is not None}
            assert (variables, commands[0]["argv"]) == split_settings(case.fix)
