"""Scripts after public ones whose slips break no syntax, and sound ones that look like slips."""

import os

import pytest

from tests.support.scripts import check, edited, gaps, problems

__all__ = ["check"]
GPUS = "pack:2 numa:1 [gpu:2] core:16 pu:1"


def script(*lines):
    return "\n".join(["#!/bin/bash", *lines, ""])


def summaries(result):
    return [each["summary"] for each in result["findings"]]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("OMP_NUM_THREAD", "OMP_NUM_THREADS"),
        ("OMP_NUM_TRHEADS", "OMP_NUM_THREADS"),
        ("OMP_num_threads", "OMP_NUM_THREADS"),
        ("MKL_NUMTHREADS", "MKL_NUM_THREADS"),
    ],
)
def test_a_misspelt_variable_is_corrected_where_it_is_set(check, typed, meant):
    text = script("#SBATCH -N1 -n4 -c4", f"export {typed}=4", "srun ./a", "srun ./b")
    (finding,) = check(text)["findings"]
    assert (finding["summary"], finding["line"]) == (f"{typed} would have no effect", 3)
    assert edited(text, finding["fixes"][0]) == text.replace(typed, meant)
    (finding,) = check("", "openmpi-5.0", f"{typed}=1 mpirun -n 2 ./a")["findings"]
    assert f"the name is {meant}" in finding["why"]


@pytest.mark.parametrize(
    "lines",
    [
        "export OMP_NUM_TEAMS=4 OMP_THREAD_LIMIT=4 MKL_DOMAIN_NUM_THREADS=4 OMP_NUM_THREADS_2=4",
        "export OMP_NUM_THREAD=4 OMP_NUM_THREADS=4",
        "export OMP_NUM_THREAD=4; echo $OMP_NUM_THREAD > threads.in",
    ],
)
def test_another_variable_or_the_scripts_own_is_no_slip(check, lines):
    assert not summaries(check(script("#SBATCH -N1 -n4 -c4", lines, "srun ./a")))


@pytest.mark.parametrize(
    ("directive", "is_slip"),
    [
        ("\u2013R \u201cspan[ptile=4]\u201d # four", True),
        ("-R \u201cspan[ptile=4]\u201d # four", True),
        ("-J a\u2013b", False),
    ],
)
def test_a_word_processors_character_that_breaks_no_syntax(check, directive, is_slip):
    result = check(script("#BSUB -n 8", f"#BSUB {directive}", "mpirun ./a"), "openmpi-5.0")
    assert problems(result) == [("ignored-setting", 3)] * is_slip
    assert ('#BSUB -R "span[ptile=4]" # four' in (result["corrected"] or "")) == is_slip


@pytest.mark.parametrize(("threads", "is_over"), [(":ompthreads=6", True), ("", False)])
def test_threads_that_pbs_is_asked_for_count_and_its_default_does_not(check, threads, is_over):
    text = script(f"#PBS -l select=2:ncpus=16:mpiprocs=4{threads}", "mpiexec /opt/a")
    result = check(text, "openmpi-4.1")
    assert problems(result) == [("thread-oversubscription", 3)] * is_over
    assert result["placement"][0]["threads"] == (6 if is_over else None)


@pytest.mark.parametrize(
    ("toolchain", "name"),
    [("intel-2017A", "intel"), ("gimkl-2020a", "intel"), ("iomkl-2019b", "openmpi")],
)
def test_a_toolchain_tells_the_launcher(check, toolchain, name):
    text = script("#SBATCH -N1 -n16", f"module load Flow/4.1-{toolchain}", "mpirun ./a")
    result = check(text, None)
    assert result["launcher"]["name"] == name
    assert "MPICH" not in gaps(result)


@pytest.mark.skipif(not os.path.exists("/usr/bin/ompi_info"), reason="needs Open MPI in /usr")
@pytest.mark.parametrize(("first", "is_read"), [("module load flow", False), ("date", True)])
def test_a_module_may_hide_the_systems_build_of_the_program(check, first, is_read):
    text = script("#SBATCH -N1 -n16", first, "PATH=/usr/bin", "mpirun ompi_info")
    assert problems(check(text, "intel-2021")) == [("singleton-ranks", 5)] * is_read


@pytest.mark.parametrize(
    ("gpus", "line", "cpus", "assumed"),
    [
        (2, "torchrun --standalone --nproc_per_node=2 a.py", 16, "gives each GPU its share"),
        (4, "torchrun --standalone --nproc_per_node=4 a.py", 32, "gives whole nodes"),
        (1, "mpirun -n 32 ./a", 32, "gives whole nodes"),
    ],
)
def test_a_part_of_the_gpus_does_not_bring_a_whole_node(check, gpus, line, cpus, assumed):
    result = check(script(f"#SBATCH --gpus-per-node={gpus}", line), "mpich-5.0", node=GPUS)
    assert result["placement"][0]["cpu_count"] == cpus
    assert assumed in gaps(result)


@pytest.mark.parametrize(("host", "is_remote"), [("127.0.0.1", False), ("10.0.0.1", True)])
def test_the_loopback_address_is_this_node(check, host, is_remote):
    result = check("", "openmpi-4.1", f"mpirun -n 4 -H {host}:4 ./a", OMP_NUM_THREADS="1")
    assert summaries(result) == ["OMP_NUM_THREADS=1 would have no effect"] * is_remote


@pytest.mark.parametrize(
    ("options", "on_a_node"),
    [("-n4 -a4 -c32", 4), ("-n8 -a1 -c4 -g2", 2), ("-n1 -a2 -c2", 2), ("-n4 -a1 -c4 -g1", 0)],
)
def test_jsrun_needs_no_count_for_a_host_if_only_one_fits(check, options, on_a_node):
    result = check(script("#BSUB -nnodes 4", f"jsrun {options} ./a"), None, node=GPUS)
    assert len(result["placement"]) == on_a_node


@pytest.mark.parametrize(
    ("options", "cpus"),
    [("-n 2", 1), ("-n 3", 8), ("-n 2 --map-by slot:PE=4", 4), ("-n 17", 0), ("-npersocket 2", 0)],
)
def test_open_mpi_3_1_gets_the_sizes_of_plain_launches_and_no_refusal(check, options, cpus):
    result = check("", "openmpi-3.1", f"mpirun {options} ./a")
    ranks = {(rank["cpus"], rank["cpu_count"]) for rank in result["placement"]}
    assert (ranks, result["refused"]) == ({(None, cpus)} if cpus else set(), False)


@pytest.mark.parametrize(("program", "severity"), [("Rscript a.R", "note"), ("./a", "problem")])
def test_one_rank_of_an_interpreter_may_start_the_workers(check, program, severity):
    text = script("#SBATCH -N2 --ntasks-per-node=2", f"mpiexec -np 1 --bind-to none {program}")
    (finding,) = check(text, "openmpi-4.1")["findings"]
    assert (finding["rule"], finding["severity"]) == ("idle-cores", severity)


@pytest.mark.parametrize(
    ("binding", "is_doubted"), [("user:0,1,2,3", True), ("hwthread", False), ("core", False)]
)
def test_a_finding_that_rests_on_a_descriptions_numbers_says_so(check, binding, is_doubted):
    line = f"mpiexec -n 4 -bind-to {binding} ./a"
    result = check("", "mpich-5.0", line, node="pack:1 core:8 pu:2")
    assert ("CPUs 0 and 8, as on most x86 nodes, there is no smt" in gaps(result)) == is_doubted


@pytest.mark.skipif(not os.path.exists("/usr/bin/ompi_info"), reason="needs Open MPI in /usr")
@pytest.mark.parametrize(
    ("module", "name", "is_doubted"),
    [
        ("intel-parallel-studio/cluster.2019.5", "intel", False),
        ("oneapi", "intel", True),
        ("flow/4.3-intel-2021.4.0", "intel", True),
        ("intel/2021 openmpi", "openmpi", False),
        ("intel-oneapi-mkl", "openmpi", False),
    ],
)
def test_a_vendors_module_may_hide_the_launcher_here(check, module, name, is_doubted):
    text = script("#SBATCH -N1 -n16", f"module load {module}", "mpirun ./a")
    result = check(text, None, PATH="/usr/bin")
    assert result["launcher"]["name"] == name
    assert ("may bring their own mpirun" in gaps(result)) == is_doubted
