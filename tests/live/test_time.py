"""The account of the run phase, on real jobs. tests/cases.py has those that raise a finding."""

import re

import pytest

from mpiwhy.analysis.phases import run_span
from mpiwhy.recording.reader import read_directories
from mpiwhy.recording.records import TimingsSoFar
from mpiwhy.report.html import cores
from mpiwhy.results import timeline
from tests.support import labs
from tests.support.jobs import (
    MPIWHY,
    environment,
    execute,
    observe,
    offline,
    stack_named,
    started,
    wait_for,
)
from tests.support.judging import judged
from tests.support.reports import result_and_run
from tests.support.stacks import STACKS

full = pytest.mark.full
EVERY_STACK = [pytest.param(name, marks=[] if name == "mpich-5.0" else full) for name in STACKS]


def sites_of(seen):
    return {(each["call"], each["site"]): each for each in seen.job["call_sites"]}


def adds_up(job):
    splits = [job["time_s"], *(rank["time_s"] for rank in job["by_rank"])]
    return all(sum(s.values()) == pytest.approx(job["phases_s"]["run"], abs=0.002) for s in splits)


@pytest.mark.parametrize("name", EVERY_STACK)
def test_the_account_agrees_with_the_programs_own(name, tmp_path):
    stack = stack_named(name)
    seen = observe(stack, f"{stack.launcher} -n 2 ./known_waits 1000 0.3 0.5", tmp_path)
    truth = float(re.search(r"efficiency (\S+)", seen.stdout)[1])
    site = sites_of(seen)["MPI_Allreduce", "known_waits.c:17"]
    assert seen.job["efficiency"]["parallel"] == pytest.approx(truth, abs=0.02)
    assert (site["calls"], site["ranks"], site["message_bytes"]) == (500, 2, 8)
    assert adds_up(seen.job)
    assert all(rank["peak_memory_bytes"] > 1 << 20 for rank in seen.job["by_rank"])
    assert "in the run: computing" in seen.stderr


@full
def test_calls_that_go_untimed_are_still_counted(tmp_path):
    seen = observe(stack_named("openmpi-4.1"), "mpiexec.openmpi -n 2 ./chatty 1000000 1", tmp_path)
    assert sites_of(seen)["MPI_Allreduce", "chatty.c:16"]["calls"] == 1_000_000
    assert adds_up(seen.job)


@full
@pytest.mark.parametrize("name", ["openmpi-4.1", "mpich-4.0"])
@pytest.mark.parametrize("program", ["use_mpi", "use_mpi_f08"])
def test_fortrans_call_sites_are_in_the_program(name, program, tmp_path):
    stack = stack_named(name)
    seen = observe(stack, f"{stack.launcher} -n 2 ./{program}", tmp_path)
    sites = [site for call, site in sites_of(seen) if call != "MPI_Finalize"]
    assert sites
    assert all(site.startswith(f"{program}.f90:") for site in sites)


@full
@pytest.mark.parametrize("name", [name for name, stack in STACKS.items() if stack.requirement])
def test_pythons_call_sites_are_in_the_script(name, tmp_path):
    seen = observe(stack_named(name), "mpiexec -n 2 python gather_in_loop.py fixed", tmp_path)
    sites = sites_of(seen)
    assert sites["MPI_Allgatherv", "gather_in_loop.py:9"]["calls"] == 1


@full
def test_neither_a_listening_thread_nor_the_scripts_own_pickling_is_time_in_mpi(tmp_path):
    seen = observe(stack_named("mpich-5.0"), "mpiexec -n 1 python listens_and_works.py", tmp_path)
    assert seen.job["efficiency"]["parallel"] > 0.9


@full
@pytest.mark.parametrize("lab", [list, labs.cluster])
def test_a_job_that_is_stopped_has_its_account_and_its_cause(lab, shared):
    hosts = "-hosts node2,node3" if lab is labs.cluster else ""
    line = f"mpiexec {hosts} -n 2 ./spending uneven 100"
    stack = stack_named("mpich-5.0")
    seen = observe(stack, line, shared, lab(), options=["--timeout", "3"])
    assert seen.result["verdict"] == "failed"
    assert (seen.problems, seen.first["culprits"]) == (["load-imbalance"], [0])
    assert "extra_work" in seen.first["code"][0]
    assert adds_up(seen.job)


@full
def test_the_timings_so_far_outlast_mpiwhy(tmp_path):
    stack = stack_named("mpich-5.0")
    stack.build("spending")
    command = [MPIWHY, "--out", tmp_path, "mpiexec", "-n", "2", "./spending", "uneven", "60"]
    with started(offline(command), env=environment(stack), cwd=stack.directory) as process:
        wait_for(lambda: any(tmp_path.glob("*.node")), "the recording")
        wait_for(lambda: read_directories([str(tmp_path)]).all(TimingsSoFar), "the timings")
        assert process.poll() is None
    result, _ = judged(read_directories([str(tmp_path)]))
    assert [(f["rule"], f["culprits"]) for f in result["findings"][:1]] == [("load-imbalance", [0])]
    assert result["jobs"][0]["time_s"]["waiting"] > 0.5


@full
def test_where_the_kernel_forbids_sampling_the_calls_around_the_code_are_named(tmp_path):
    stack = stack_named("mpich-5.0")
    lab = [stack.build("without_sampling")]
    seen = observe(stack, "mpiexec -n 2 ./serial_stage", tmp_path, lab)
    assert seen.first["code"] == ["between MPI_Init and MPI_Bcast at serial_stage.c:15"]
    assert seen.first["cause"] == "serial-section"


@full
def test_a_kill_for_lack_of_memory_gives_the_peak_and_the_limit(tmp_path):
    line, lab = "mpiexec -n 2 ./trouble memory", labs.little_memory()
    evidence = observe(stack_named("mpich-5.0"), line, tmp_path, lab).first["evidence"]
    assert evidence["limit_bytes"] == 300 << 20
    assert evidence["peak_bytes"] == pytest.approx(300 << 20, rel=0.02)


@pytest.mark.parametrize("flags", [[], pytest.param(["-D_FORTIFY_SOURCE=2"], marks=full)])
def test_timing_changes_no_result_of_libc_and_counts_only_the_ranks_own_bytes(flags, tmp_path):
    stack = stack_named("mpich-5.0")
    program = stack.build("uses_files", "-w", *flags, output=f"uses_files{len(flags)}")
    line = ["mpiexec", "-n", "1", str(program)]
    alone = execute(offline(line), env=environment(stack), cwd=stack.directory)
    seen = observe(stack, line, tmp_path)
    assert (alone.returncode, seen.status, seen.stdout) == (0, 0, alone.stdout.decode())
    written = seen.job["by_rank"][0]["written_bytes"] - len(seen.stdout)
    assert 305_000 <= written < 305_100


@pytest.mark.parametrize("name", EVERY_STACK)
def test_the_library_is_asked_about_no_handle_that_the_call_did_not_hold(name, tmp_path):
    stack = stack_named(name)
    seen = observe(stack, f"{stack.launcher} -n 2 ./odd_handles", tmp_path)
    assert (seen.status, seen.stdout) == (0, "done\n")


@full
def test_a_second_thread_that_spins_in_mpi_is_not_drawn_as_working(tmp_path):
    seen = observe(stack_named("mpich-5.0"), "mpiexec -n 1 python listens_and_works.py", tmp_path)
    result, run = result_and_run(read_directories([str(seen.directory)]))
    (picture,), _ = cores.pictures(result, run.nodes)
    (usages,) = picture.usages.values()
    in_mpi = {each.thread.main: each.mpi_spin / each.run for each in usages if each.run > 0.1}
    assert in_mpi == pytest.approx({True: 0, False: 1}, abs=0.15)
    start, end = run_span(run.jobs[0])
    (load,) = timeline.load_on(run.home, start, end - start, 1)
    assert load.in_mpi / load.running == pytest.approx(0.5, abs=0.2)
