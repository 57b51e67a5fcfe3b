"""Batch scripts for GPUs: what PBS and LSF grant, and launchers that other launchers start."""

import pytest

from mpiwhy.cli.main import dispatch
from tests.support.scripts import check, edited, gaps, problems

__all__ = ["check"]
NODE = "pack:2 numa:1 [gpu:2] core:8 pu:1"
TWO_NODES = "#SBATCH -N2 --ntasks-per-node=1 -c16 --gres=gpu:4"
TORCHRUN = "torchrun --nnodes 2 --nproc-per-node 4"
MEETING = "--rdzv-backend c10d --rdzv-endpoint head:29500"


def script(*lines):
    return "\n".join(["#!/bin/bash", *lines, ""])


def about_gpus(result):
    return [(f["severity"], f["summary"]) for f in result["findings"] if "gpu" in f["rule"]]


@pytest.mark.parametrize(
    "directive",
    [
        "#SBATCH -N1 -n4 --gres=gpu:4",
        "#PBS -l select=2:ncpus=4:mpiprocs=4:ngpus=4",
        "#PBS -l select=2:ncpus=2:mpiprocs=2:ngpus=2",
        "#PBS -l nodes=1:ppn=4:gpus=4",
        "#PBS -l ncpus=4,ngpus=4",
        '#BSUB -n 4 -R "span[ptile=4]" -gpu "num=4:mode=shared"',
        '#BSUB -n 4 -R "span[hosts=1]" -gpu "num=1/task"',
    ],
)
def test_a_line_that_hides_gpus_is_removed_and_the_ranks_choose_from_the_jobs(check, directive):
    text = script(
        directive, "export CUDA_VISIBLE_DEVICES=0  # the first", "mpirun --bind-to none ./a"
    )
    result = check(text, "openmpi-4.1", node=NODE, options=["--threads", "1"])
    assert about_gpus(result) == [
        ("problem", "4 ranks would share one GPU, while 3 others would be idle")
    ]
    fix = result["findings"][0]["fixes"][0]
    removed, changed = fix["edits"]
    assert (removed["line"], removed["new"], changed["line"]) == (3, [], 4)
    assert changed["new"][0].startswith(
        "mpirun --bind-to none bash -c 'all=${CUDA_VISIBLE_DEVICES:-"
    )
    assert edited(text, fix) == result["corrected"]


def test_no_gpus_are_counted_where_none_are_asked_for(check):
    text = script("#PBS -l select=1:ncpus=4:mpiprocs=4:ngpus=0", "mpirun ./a")
    result = check(text, "openmpi-4.1", node=NODE)
    assert (result["ranks"], about_gpus(result)) == (4, [])


@pytest.mark.parametrize(
    ("directive", "is_refused"),
    [
        ("#SBATCH --gres=gpu:8", True),
        ("#PBS -l select=1:ncpus=1:ngpus=8", True),
        ("#SBATCH --gres=gpu:4", False),
        ("#SBATCH --gres=gpu:a100_1g.5gb:8", False),
    ],
)
def test_more_gpus_than_a_node_has(check, directive, is_refused):
    result = check(script(directive, "mpirun -n 1 ./a"), "openmpi-4.1", node=NODE)
    assert problems(result) == [("launch-failed", 2)] * is_refused


def test_gpus_are_idle_only_if_every_launch_leaves_them_so(check):
    head, small = "#SBATCH -N1 -n4 --gres=gpu:4", "srun -n1 ./prepare"
    assert about_gpus(check(script(head, small), node=NODE))
    assert about_gpus(check(script(head, small, "srun --gpus-per-task=1 ./a"), node=NODE)) == []


@pytest.mark.parametrize(
    "launch",
    [
        f"srun {TORCHRUN} {MEETING} a.py",
        f"srun torchrun --nnodes 1:2 --nproc-per-node gpu {MEETING} a.py",
        f"srun --jobid $SLURM_JOB_ID bash -c '{TORCHRUN} --node-rank $SLURM_PROCID a.py'",
        f"srun --jobid=$SLURM_JOBID /site/profile {TORCHRUN} {MEETING} a.py",
    ],
)
def test_the_ranks_of_torchrun_are_counted_wherever_it_stands(check, launch):
    result = check(script(TWO_NODES, launch), node=NODE)
    assert (result["ranks"], len(result["placement"]), result["findings"]) == (8, 4, [])


@pytest.mark.parametrize("launch", ["srun --jobid 7 ./a", "srun --jobid $OTHER ./a"])
def test_a_step_of_another_job_is_not_predicted(check, launch):
    result = check(script(TWO_NODES, launch), node=NODE)
    assert (result["placement"], result["findings"]) == ([], [])


@pytest.mark.parametrize(
    ("program", "name"),
    [
        ("accelerate launch --num_processes 8 a.py", "accelerate launch"),
        ("python -u -m accelerate.commands.launch a.py", "accelerate.commands.launch"),
        ("apptainer exec --nv a.sif deepspeed a.py", "deepspeed"),
        ("bash -c 'torchrun --nproc-per-node $(./count) a.py'", "torchrun"),
    ],
)
def test_processes_that_are_not_counted_are_named_and_leave_no_gpu_idle(check, program, name):
    result = check(script(TWO_NODES, f"srun {program}"), node=NODE)
    assert result["findings"] == []
    assert f"the processes that {name} starts" in gaps(result)


def test_an_argument_is_not_taken_for_a_launcher(check):
    result = check(script(TWO_NODES, "srun python a.py --strategy deepspeed -v"), node=NODE)
    assert about_gpus(result) == [("note", "3 of the job's 4 GPUs may stand idle")]


@pytest.mark.parametrize("inner", ["apptainer exec a.sif mpirun -n 4 ./a", "sh -c 'mpirun ./a'"])
def test_an_mpirun_inside_a_step_is_not_taken_for_one_rank(check, inner):
    result = check(script("#SBATCH -n1 -c4", f"srun {inner}"), node=NODE)
    assert result["placement"] == []
    assert "`mpirun` inside another launch" in gaps(result)


def test_torchrun_on_only_the_first_node_gets_srun_in_front(check):
    text = script(TWO_NODES, f"{TORCHRUN} {MEETING} a.py")
    result = check(text, node=NODE)
    assert problems(result) == [("launch-failed", 3)]
    assert result["corrected"] == text.replace("torchrun", "srun torchrun")


@pytest.mark.parametrize(
    ("lines", "summary"),
    [
        ([f"{TORCHRUN} --node-rank $SLURM_NODEID a.py"], "is started only on the first"),
        ([f"srun {TORCHRUN} --node-rank $SLURM_PROCID a.py"], "would get `--node-rank 0`"),
        (["ssh node2 ./other.sh &", f"{TORCHRUN} a.py"], None),
        (["torchrun --nnodes 1:2 --nproc-per-node 4 a.py"], None),
        (["torchrun --nnodes 3 --nproc-per-node 4 a.py"], None),
    ],
)
def test_nodes_that_would_never_meet(check, lines, summary):
    result = check(script(TWO_NODES, *lines), node=NODE)
    if summary:
        assert (summary in result["findings"][0]["summary"], result["corrected"]) == (True, None)
    else:
        assert result["placement"]
        assert problems(result) == []


def test_an_elastic_torchrun_counts_the_nodes_that_it_needs(check):
    line = "torchrun --nnodes 1:2 --nproc-per-node 4 a.py"
    assert check(script("#SBATCH -c4 --gres=gpu:4", line), node=NODE)["ranks"] == 4


@pytest.mark.parametrize("node", [NODE, "pack:2 core:8 pu:1"])
def test_workers_that_lack_cpus_get_a_directive(check, node):
    text = script(TWO_NODES.replace(" -c16", ""), f"srun {TORCHRUN} {MEETING} a.py")
    result = check(text, node=node)
    assert problems(result) == [("busy-wait", 3)]
    assert "#SBATCH --cpus-per-task=4\n" in result["corrected"]


@pytest.mark.parametrize("front", ["", "srun "])
def test_more_workers_than_gpus(check, front):
    text = script("#SBATCH -n1 -c8 --gres=gpu:2", f"{front}torchrun --nproc-per-node 4 a.py")
    assert about_gpus(check(text, node=NODE)) == [("note", "4 ranks would have only 2 GPUs")]


@pytest.mark.parametrize(
    ("scheduler", "launcher"),
    [("slurm", "srun-24.05"), ("slurm", "openmpi-5.0"), ("pbs", "mpich-5.0"), ("lsf", "intel")],
)
@pytest.mark.parametrize("ranks", [10, 12])
def test_a_planned_script_passes_the_check(check, capsys, scheduler, launcher, ranks):
    job = ["--nodes", "3", "--ranks", str(ranks), "--gpus-per-rank", "1"]
    dispatch(["plan", *job, "--topology", NODE, "--launcher", launcher, "--script", scheduler])
    result = check(capsys.readouterr().out, launcher, node=NODE)
    assert (result["ranks"], len(result["placement"]), result["findings"]) == (ranks, 4, [])


@pytest.mark.parametrize(
    ("asked", "mended"),
    [
        ("--ntasks-per-node=4 -c4 --gres=gpu:4", "--ntasks-per-node=1 -c16 --gres=gpu:4"),
        ("-n8 -c2 --gres=gpu:4", "-n2 -c8 --gres=gpu:4"),
        ("--ntasks-per-node=4 --gpus-per-task=1", None),
    ],
)
def test_a_torchrun_for_each_task_gets_one_task_a_node(check, asked, mended):
    text = script(f"#SBATCH -N2 {asked}", f"srun {TORCHRUN} {MEETING} a.py")
    result = check(text, node=NODE)
    assert problems(result) == [("launch-failed", 3)]
    assert result["corrected"] == (mended and text.replace(asked, mended))


def test_a_line_is_not_removed_from_a_block_that_needs_it(check):
    block = ["if true; then", "export CUDA_VISIBLE_DEVICES=0", "fi"]
    text = script("#SBATCH -N1 -n4 --gres=gpu:4", *block, "mpirun --bind-to none ./a")
    corrected = check(text, "openmpi-4.1", node=NODE)["corrected"]
    assert "\n".join([*block, "unset CUDA_VISIBLE_DEVICES"]) in corrected


def test_the_fix_for_workers_names_the_variable_that_hides_their_gpus(check):
    lines = ["export CUDA_VISIBLE_DEVICES=0", "torchrun --nproc-per-node 4 a.py"]
    result = check(script("#SBATCH -c8 --gres=gpu:4", *lines), node=NODE)
    assert "remove `CUDA_VISIBLE_DEVICES=0`" in result["findings"][0]["fixes"][0]["title"]


def test_a_wrapper_is_read_in_the_directory_of_its_launch(check, tmp_path):
    (tmp_path / "run").mkdir()
    for folder, gpu in [("run", "$SLURM_LOCALID"), (".", "0")]:
        wrapper = script(f"export CUDA_VISIBLE_DEVICES={gpu}", 'exec "$@"')
        (tmp_path / folder / "gpu.sh").write_text(wrapper)
    head, launch = "#SBATCH -N1 -n4 --gres=gpu:4", "srun ./gpu.sh ./a"
    assert problems(check(script(head, launch), node=NODE)) == [("shared-gpu", 3)]
    result = check(script(head, "cd run", launch), node=NODE)
    assert [rank["gpus"] for rank in result["placement"]] == [[f"gpu{n}"] for n in range(4)]
