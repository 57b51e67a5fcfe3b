"""Launch lines as people write them: refused options, wrappers, transports and idle cores."""

import json
import os
import shlex
import subprocess

import pytest

from mpiwhy import wording
from mpiwhy.cli.main import dispatch
from mpiwhy.cpulist import format_list
from mpiwhy.errors import UserError
from tests.support import real_lines
from tests.support.checking import CORES, problems
from tests.support.jobs import split_settings
from tests.support.option_cases import INTEL, MPICH, NEW, NODE, OLD, REFUSED_OPTIONS, WITHOUT_EFFECT
from tests.support.real_lines import UNKNOWN, pbs, slurm

SEEN = "intel-2021.19"
FILES = {
    **real_lines.FILES,
    "gpu.sh": '#!/bin/bash\n# no taskset here\nexport CUDA_VISIBLE_DEVICES=$RANK\nexec "$@"\n',
    "near.sh": '#!/bin/bash\nexec numactl --cpunodebind=$RANK "$@"\n',
    "memory.sh": '#!/bin/bash\nexec numactl --interleave=all "$@"\n',
    "serial.sh": '#!/bin/bash\nexport OMP_NUM_THREADS=1\nexec "$@"\n',
    "ranks": "rank 0=n1 slot=0-1\nrank 1=n2 slot=1:*\nrank 2=n2 slot=2\n",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lines")
    (folder / "main.c").write_text("int main(void) { return 0; }\n")
    (folder / "empty.c").write_text("int unused;\n")
    for flags in (
        "empty.c -shared -o libmpi.so.40",
        "main.c -o tool",
        "main.c -o pure -L. -l:libmpi.so.40 -Wl,-rpath,$ORIGIN",
        "main.c -o hybrid -L. -l:libmpi.so.40 -lgomp -Wl,-rpath,$ORIGIN",
    ):
        subprocess.run(["cc", "-Wl,--no-as-needed", *flags.split()], cwd=folder, check=True)
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def check(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)

    def run(launcher, line, *options, node=CORES):
        variables, words = split_settings(line)
        clean = {"HOME": str(tmp_path), "PATH": str(tmp_path)}
        monkeypatch.setattr(os, "environ", clean | variables)
        named, output = ["--launcher", launcher] * bool(launcher), tmp_path / "r.json"
        dispatch(
            ["check", "--topology", node, *named, "--json", str(output), *options, "--", *words]
        )
        return json.loads(output.read_text())

    return run


def masks(result):
    return " ".join(format_list(each["cpus"]) for each in result["placement"])


def gaps(result):
    return " ".join(f"{gap['what']}: {gap['cause']}" for gap in result["not_observed"])


def fixed(line, fix):
    env = {n: v for n, v in (split_settings(line)[0] | fix["env"]).items() if v is not None}
    return shlex.join([*map("=".join, env.items()), *fix["argv"]])


@pytest.mark.parametrize("case", real_lines.LINES, ids=lambda case: case.source)
def test_a_line_that_someone_wrote(check, case):
    if case.ranks == UNKNOWN:
        with pytest.raises(UserError, match=r"does not start with|is not installed"):
            check(case.launcher, case.line, node=case.node)
        return
    result = check(case.launcher, case.line, node=case.node)
    assert (result["ranks"], problems(result)) == (case.ranks, [case.problem] * bool(case.problem))
    own = next((name for name in ("ibrun", "mpirun.lsf") if name in case.line.split()), "pals")
    assert result["launcher"]["name"] == (case.launcher or own).partition("-")[0]


@pytest.mark.parametrize(("launcher", "options", "corrected"), REFUSED_OPTIONS)
def test_a_refused_option_is_named_and_corrected(check, launcher, options, corrected):
    result = check(launcher, f"mpiexec {options} ./app in", node=NODE)
    (finding,) = result["findings"]
    assert (result["refused"], finding["rule"], finding["cause"]) == (
        True,
        "launch-failed",
        "option",
    )
    argv = finding["fixes"][0]["argv"]
    assert (argv and " ".join(argv)) == (corrected and f"mpiexec {corrected} ./app in")


def test_the_report_gives_a_refusal_once(check, capsys):
    check(NEW, "mpirun -q -n 2 ./app")
    out = capsys.readouterr().out
    assert ("the launch would be refused" in out, out.count("has no `-q`")) == (True, 1)


@pytest.mark.parametrize(
    ("launcher", "options"),
    [
        ("mpich-6.0", "-newer"),
        ("intel-2018.4", "-psm2"),
        (NEW, "--map-by core -N 2 --oversubscribe"),
    ],
)
def test_a_refusal_that_is_not_sure_is_not_predicted(check, launcher, options):
    result = check(launcher, f"mpiexec {options} -n 2 ./app")
    assert (result["refused"], result["placement"], result["findings"]) == (False, [], [])


@pytest.mark.parametrize(("launcher", "options"), WITHOUT_EFFECT)
def test_options_that_move_no_rank_are_passed_over(check, launcher, options):
    plain = check(launcher, "mpiexec -n 2 ./app")
    assert masks(check(launcher, f"mpiexec {options} -n 2 ./app")) == masks(plain) != ""


# fmt: off
@pytest.mark.parametrize(("launcher", "line", "expected"), [
    (OLD, "mpirun -n 4 --map-by socket:PE=2 --rank-by core", "0-3 4-7 8-11 12-15"),
    (OLD, "mpirun -n 2 --cpu-set 2-5 --bind-to core", "4-11 4-11"),
    (OLD, "mpirun -n 2 --cpu-list 5,2 --bind-to cpu-list:ordered", "4 5"),
    (OLD, "mpirun -n 2 --cpus-per-proc 2", "0-3 8-11"),
    (NEW, "mpirun -n 2 --map-by pe-list=5,2:ordered", "10-11 4-5"),
    (NEW, "mpirun --map-by slot:PE=2", "0-3 4-7 8-11 12-15"),
    (NEW, "mpirun --rankfile ranks", "8-15 4-5"),
    (NEW, f"{pbs(4, 4)} mpirun -machinefile nodes4x4 -n 16", "0-1 2-3 4-5 6-7"),
    (NEW, "LSB_JOBID=1 LSB_MCPU_HOSTS='a 8 b 8' mpirun -n 4 --map-by slot:PE=4", "0-7 8-15"),
    (MPICH, "mpiexec -n 3 -bind-to user:0-3x2,5", "0-3 0-3 5"),
    (MPICH, "mpiexec -n 3 -bind-to core:3 -map-by socket", "0-5 8-13 0-3,6-7"),
    (MPICH, f"{slurm(2, 2)} mpiexec -launcher ssh -n 3 -bind-to core", "0-1 2-3"),
    (SEEN, "I_MPI_PIN_ORDER=compact I_MPI_PIN_DOMAIN=2 mpiexec -n 2", "0-1 2-3"),
    (SEEN, "I_MPI_PIN_ORDER=scatter I_MPI_PIN_DOMAIN=2 mpiexec -n 4", "0-1 8-9 4-5 12-13"),
    (SEEN, "I_MPI_PIN_CELL=core mpiexec -n 2", "0,2,4,6 8,10,12,14"),
    (INTEL, "I_MPI_PIN_PROCESSOR_LIST=7,2 mpiexec -n 2", "7 2"),
    (SEEN, f"{slurm(2, 4)} mpiexec -ppn 2", "0-7 8-15"),
    (SEEN, f"{pbs(4, 4)} mpiexec -ppn 2", "0-3 4-7 8-11 12-15"),
    (MPICH, "mpiexec -n 2 numactl -N 1", "8-15 8-15"),
    (MPICH, "mpiexec -n 1 nsys profile -o report taskset -c 3", "3"),
    (None, "mpiexec -n 4 --ppn 2 --depth 3 --cpu-bind depth", "0-2 3-5"),
    (None, "mpiexec -n 2 --ppn 2 -d 2 --cpu-bind=verbose,core", "0-3 4-7"),
])
def test_options_that_move_ranks(check, launcher, line, expected):
    assert masks(check(launcher, f"{line} ./app", node=NODE)) == expected
# fmt: on


def test_of_an_unknown_intel_version_only_sizes_are_predicted(check):
    line = "OMP_NUM_THREADS=4 I_MPI_PIN_ORDER=compact I_MPI_PIN_DOMAIN=4 mpiexec.hydra -n 4 ./app"
    result = check(INTEL, line, node="pack:2 numa:1 core:20 pu:1")
    assert [(each["cpus"], each["cpu_count"]) for each in result["placement"]] == [(None, 4)] * 4
    assert problems(result) == []


@pytest.mark.parametrize(
    ("program", "threads"),
    [
        ("./tool --trace ./hybrid", 4),
        ("./tool --trace ./pure", 1),
        ("valgrind --tool=callgrind ./pure", 1),
        ("./gpu.sh ./pure", 1),
        ("bash memory.sh ./hybrid", 4),
        ("./gpu.sh python3 train.py", 4),
        ("./serial.sh ./hybrid", 1),
        ("apptainer exec image.sif ./pure", 4),
        ("apptainer exec --env OMP_NUM_THREADS=2 image.sif ./app", 2),
        ("apptainer exec sandbox ./app --env OMP_NUM_THREADS=2", 4),
        ("apptainer exec --overlay data.sif --env OMP_NUM_THREADS=2 image ./app", 2),
        ("podman run --env OMP_NUM_THREADS=2 image ./app", 2),
        ("singularity exec --cleanenv image.sif ./app", None),
    ],
)
def test_the_threads_behind_a_wrapper(check, program, threads):
    result = check(NEW, f"OMP_NUM_THREADS=4 mpirun -n 1 {program}")
    assert (masks(result), result["placement"][0]["threads"]) == ("0", threads)


@pytest.mark.parametrize(
    ("program", "is_predicted", "gap"),
    [
        ("./near.sh ./pure", False, "chooses CPUs itself, with numactl"),
        ("sh -c 'taskset -c $N ./pure'", False, "with taskset"),
        ("./absent.sh ./pure", True, "the effect of ./absent.sh"),
        ("apptainer exec -e image.sif ./app", True, "`-e` keeps the launcher's variables"),
    ],
)
def test_a_wrapper_that_may_change_the_launch_is_named(check, program, is_predicted, gap):
    result = check(NEW, f"mpirun -n 2 {program}")
    assert (bool(result["placement"]), gap in gaps(result)) == (is_predicted, True)


# fmt: off
@pytest.mark.parametrize(("launcher", "line", "rule", "corrected"), [
    (OLD, "mpirun --mca btl tcp,self -np 8 ./pure", "slow-transport", "mpirun --mca btl vader,tcp,self -np 8 ./pure"),
    (NEW, "OMPI_MCA_btl=^sm,uct mpirun -n 2 ./pure", "slow-transport", "OMPI_MCA_btl='^uct' mpirun -n 2 ./pure"),
    (NEW, "mpirun --mca pml ucx -x UCX_TLS=tcp -n 2 ./pure", "slow-transport", "mpirun --mca pml ucx -x UCX_TLS=sm,tcp -n 2 ./pure"),
    (MPICH, "mpiexec -genv MPIR_CVAR_NOLOCAL 1 -n 2 ./app", "slow-transport", "mpiexec -n 2 ./app"),
    (INTEL, "I_MPI_FABRICS=ofi mpiexec -n 2 ./app", "slow-transport", "I_MPI_FABRICS=shm:ofi mpiexec -n 2 ./app"),
    (NEW, "mpirun -n 2 ./hybrid", "idle-cores", "mpirun --map-by slot:PE=8 -n 2 ./hybrid"),
    (OLD, "mpirun -n 1 ./hybrid", "idle-cores", "mpirun --map-by slot:PE=16 -n 1 ./hybrid"),
])
def test_a_fault_is_predicted_and_its_fix_checks_clean(check, launcher, line, rule, corrected):
    result = check(launcher, line)
    fix = result["findings"][0]["fixes"][0]
    assert problems(result) == [rule]
    assert shlex.split(wording.shell_line(fix["argv"], fix["env"])) == shlex.split(corrected)
    after = check(launcher, fixed(line, fix))
    assert (bool(after["placement"]), problems(after)) == (True, [])
# fmt: on


@pytest.mark.parametrize(
    ("line", "idle"),
    [
        (f"{slurm(4, 16)} mpirun -n 16 ./app", "48 of the allocation's 64"),
        (f"{slurm(2, 2, 8)} mpirun ./pure", "28 of the allocation's 32"),
    ],
)
def test_an_allocation_that_is_mostly_idle(check, line, idle):
    (finding,) = check(NEW, line)["findings"]
    assert (finding["severity"], finding["cause"]) == ("problem", "unused-allocation")
    assert finding["summary"].startswith(idle)


@pytest.mark.parametrize(
    ("launcher", "line", "options"),
    [
        (OLD, "mpirun --mca btl ^openib -n 4 ./pure", ""),
        (OLD, "mpirun --mca pml ucx --mca btl tcp,self -n 4 ./pure", ""),
        (OLD, "mpirun --mca btl ^vader,tcp,openib -n 4 ./pure", ""),
        (OLD, "mpirun --mca btl tcp,self -H a,b -n 2 ./pure", ""),
        (NEW, "mpirun --mca btl vader,tcp,self -x UCX_TLS=tcp -n 2 ./pure", ""),
        (INTEL, "I_MPI_FABRICS=ofi FI_PROVIDER=psm2 mpiexec -n 2 ./app", ""),
        (MPICH, "I_MPI_FABRICS=ofi mpiexec -n 2 -bind-to core ./app", ""),
        (NEW, "mpirun -n 1 ./pure", ""),
        (NEW, "OMP_NUM_THREADS=1 mpirun -n 2 ./hybrid", ""),
        (NEW, "mpirun -n 2 ./hybrid", "--threads 1"),
        (NEW, "mpirun -n 2 ./hybrid", "--quota 2"),
        (NEW, "mpirun -n 12 ./hybrid", ""),
        (NEW, f"{slurm(2, 16)} mpirun ./pure", ""),
        (NEW, f"{slurm(1, 2, 8)} SLURM_JOB_GPUS=0,1 mpirun ./pure", ""),
        (NEW, f"{slurm(1, 2, 8)} mpirun --map-by slot:PE=8 ./app", ""),
    ],
)
def test_no_slow_transport_and_no_idle_cores(check, launcher, line, options):
    result = check(launcher, line, *options.split())
    assert result["placement"]
    assert {"slow-transport", "idle-cores"}.isdisjoint(each["rule"] for each in result["findings"])


@pytest.mark.parametrize(
    ("line", "name", "expected"),
    [
        ("mpirun --mca btl tcp,self -n 2 ./app", "openmpi", ["slow-transport"]),
        ("OMP_NUM_THREADS=4 mpirun -n 2 ./hybrid", "openmpi", ["confined-threads"]),
        ("OMP_NUM_THREADS=4 mpirun -n 2 ./app", "openmpi", []),  # not so under MPICH
        (
            "I_MPI_PIN_DOMAIN=core OMP_NUM_THREADS=4 mpirun -n 2 ./app",
            "intel",
            ["confined-threads"],
        ),
        ("mpiexec -genv A 1 -bind-to user:0,0 -n 2 ./app", "mpich", []),  # nor under Intel MPI
    ],
)
def test_with_no_launcher_only_what_holds_for_all_that_fit_is_a_problem(
    check, line, name, expected
):
    result = check(None, line)
    assert (result["launcher"]["name"], problems(result)) == (name, expected)
    assert result["findings"]
    assert "so mpiwhy assumed" in gaps(result)


def test_a_line_for_pals_is_not_taken_for_the_installed_launchers(check, tmp_path):
    (tmp_path / "mpiexec").write_text("#!/bin/sh\necho 'mpiexec (OpenRTE) 4.1.4'\n")
    (tmp_path / "mpiexec").chmod(0o755)
    result = check(None, "mpiexec -n 2 --ppn 2 --depth=4 --cpu-bind depth ./app")
    assert (result["launcher"]["name"], masks(result)) == ("pals", "0-3 4-7")
    assert check(None, "mpiexec -n 2 -ppn 2 ./app")["refused"]


def test_a_script_for_pals(check, tmp_path):
    line = "mpiexec -n 8 --ppn 4 --depth=4 --cpu-bind depth ./app"
    (tmp_path / "job.pbs").write_text(f"#!/bin/bash\n#PBS -l select=2:ncpus=16\n{line}\n")
    result = check(None, str(tmp_path / "job.pbs"))
    assert (result["launcher"]["name"], masks(result)) == ("pals", "0-3 4-7 8-11 12-15")
