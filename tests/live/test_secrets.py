"""Real jobs with made-up credentials: none is stored or printed, and their fixes still run."""

import json
import os
import re
import shlex
import shutil

import pytest

from mpiwhy.recording.records import Process
from tests.cases import OMPI4, OMPI5
from tests.support import labs
from tests.support.jobs import MPIWHY, environment, execute, observe, offline, require, stack_named

full = pytest.mark.full
MADE_UP = re.compile(rb".{0,40}made-up.{0,20}", re.S)
# Fails unless the rank has the real values.
CHECKING = '[ "$HF_TOKEN,$1" = "made-up 1,--password=made-up-2" ] && exec ./chatty 100 20000'


def leaks(folder, *texts):
    contents = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    return [found for text in (*contents, *texts) for found in MADE_UP.findall(text)]


def inflated(stack, folder):
    stack.build("chatty")
    (folder / "checking.sh").write_text(CHECKING)
    line = "mpiexec.openmpi -H localhost:5 -n 5 -x 'HF_TOKEN=made-up 1'"
    return [*shlex.split(line), "sh", folder / "checking.sh", "--password=made-up-2"]


def test_the_printed_fix_runs_with_the_variables_that_it_names_and_not_without(tmp_path):
    stack = stack_named(OMPI4)
    (out := tmp_path / "out").mkdir()
    github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(out / "summary")}
    seen = observe(stack, inflated(stack, tmp_path), out, variables=github)
    assert (seen.status, seen.problems) == (0, ["busy-wait"])
    assert "set-this-secret" in (out / "summary").read_text()
    assert leaks(out, seen.stdout.encode(), seen.stderr.encode()) == []
    (line,) = re.findall(r"(?m)^ +(mpiexec.*mpi_yield_when_idle.*)", seen.stderr)

    def paste(**variables):
        env = environment(stack, variables)
        return execute(offline(["bash", "-c", line]), env=env, cwd=stack.directory)

    assert paste(HF_TOKEN="made-up 1", PASSWORD="made-up-2").returncode == 0
    refused = paste(HF_TOKEN="made-up 1", PASSWORD=None)
    assert (refused.stdout, b"PASSWORD: set-this-secret" in refused.stderr) == (b"", True)


@full
@pytest.mark.parametrize("in_a_shell", [False, True])
def test_fix_runs_every_line_with_the_real_values_and_the_same_input(in_a_shell, tmp_path):
    stack = stack_named(OMPI4)
    line = [*map(str, inflated(stack, tmp_path))]
    (tmp_path / "in.txt").write_text("100\n")
    reading = 'if [ $OMPI_COMM_WORLD_RANK = 0 ]; then read n; [ "$n" = 100 ] || exit 9; fi\n'
    (tmp_path / "checking.sh").write_text(f'echo "logging in with $1"\n{reading}{CHECKING}')
    line = ["sh", "-c", shlex.join(line)] if in_a_shell else line
    (out := tmp_path / "out").mkdir()
    command = [
        MPIWHY,
        "fix",
        "--budget=100",
        "--out",
        out / "runs",
        "--json",
        out / "r.json",
        *line,
    ]
    with open(tmp_path / "in.txt") as stdin:
        env = environment(stack)
        done = execute(offline(command), None, env=env, cwd=stack.directory, stdin=stdin)
    result = json.loads((out / "r.json").read_bytes())
    assert (result["exit_code"], result["answer"]) == (0, "faster"), done.stdout
    assert b"logging in with --password=${PASSWORD" in (out / "runs/run-03.log").read_bytes()
    assert re.search(rb'Proven.*\n.*"\$\{HF_TOKEN:\?.*"\$\{PASSWORD:\?', done.stdout)
    assert leaks(out, done.stdout, done.stderr) == []


@pytest.mark.parametrize(
    ("name", "line", "file"),
    [
        (OMPI4, "OMPI_MCA_mca_base_env_list='api_key=made-up-1;OMP_NUM_THREADS=1' mpiexec.openmpi -H node2,node3 ./hello --token made-up-2", ""),
        pytest.param(OMPI4, "mpiexec.openmpi --tune FILE -H node1,node2 ./hello", "-x TOKEN=made-up-1 -x OMP_NUM_THREADS=1 --mca my_password made-up-2", marks=full),
        pytest.param(OMPI5, "mpiexec --app FILE", "-H node2 -n 1 -x TOKEN=made-up-1 -x OMP_NUM_THREADS=1 ./hello --secret made-up-2", marks=full),
        pytest.param(OMPI5, "mpiexec -H node2,node3 -x OMP_NUM_THREADS=1 sh -c 'TOKEN=made-up-1 ./hello https://me:made-up-2@example.org; :'", "", marks=full),
        pytest.param("mpich-5.0", "MY_TOKEN=made-up-3 mpiexec -hosts node2,node3 -genv Secret made-up-1 -genv OMP_NUM_THREADS 1 -n 2 ./hello", "", marks=full),
    ],
)  # fmt: skip
def test_no_node_stores_one_and_the_other_settings_stay(name, line, file, shared):
    stack = stack_named(name)
    stack.build("hello")
    (path := stack.directory / f"{os.getpid()}.conf").write_text(f"{file}\n")
    try:
        seen = observe(stack, line.replace("FILE", path.name), shared, lab=labs.cluster(3))
    finally:
        path.unlink()
    assert (seen.status, seen.job["ranks_observed"]) == (0, seen.job["ranks"])
    assert len(list(seen.directory.glob("*.node"))) > 1
    assert {p.settings.get("OMP_NUM_THREADS") for p in seen.records(Process)} >= {"1"}
    assert leaks(shared, seen.stderr.encode()) == []


def test_the_full_log_and_its_folded_lines_have_none_though_the_console_does(tmp_path):
    script = "printf 'password=made'; sleep 0.2; echo -up-1; seq -f 'error %g: token=made-up-2' 3; for n in $(seq 200); do echo error: bad token=made-up-2; done; printf secret=made-up-3"
    (tmp_path / "job.sh").write_text(script)
    done = execute([MPIWHY, "--fold-output", "sh", "job.sh"], cwd=tmp_path)
    assert done.stdout.startswith(b"password=made-up-1\n")
    assert b"holding back repeats of: error: bad token=${" in done.stderr
    (log,) = tmp_path.glob(".mpiwhy/*/*.log")
    assert len(log.read_bytes().splitlines()) == 205
    assert leaks(tmp_path / ".mpiwhy", done.stderr) == []


@full
def test_under_slurm(shared):
    stack = stack_named("mpich-4.0")
    line = "SLURM_EXPORT_ENV=ALL,api_key=made-up-1 srun --mpi=pmi2 --export=ALL,TOKEN=made-up-2,OMP_NUM_THREADS=1 -N 2 ./hello"
    seen = observe(stack, line, shared, lab=labs.slurm())
    assert (seen.status, seen.job["ranks_observed"]) == (0, 2)
    assert "--export=ALL,TOKEN=${TOKEN:?set-this-secret},OMP_NUM_THREADS=1" in seen.job["argv"]
    assert leaks(shared, seen.stderr.encode()) == []


@full
def test_ctest_still_names_the_launches_of_commands_that_differ_only_in_one(tmp_path):
    require(shutil.which("ctest"), "CTest")
    stack = stack_named("mpich-5.0")
    line = f"mpiexec -n 2 {stack.build('hello')} --token"
    tests = [f"add_test(t{number} {line} made-up-{number})\n" for number in range(2)]
    (tmp_path / "CTestTestfile.cmake").write_text("".join(tests))
    (out := tmp_path / "out").mkdir()
    seen = observe(stack, ["ctest", "--test-dir", tmp_path], out)
    assert [job["test"] for job in seen.result["jobs"]] == ["t0", "t1"]
    assert leaks(out, seen.stderr.encode()) == []
