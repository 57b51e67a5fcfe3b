"""Ranks in an Apptainer container that has an old glibc and none of mpiwhy's files."""

import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from mpiwhy.probe import LIBRARY
from tests.support import containers, labs
from tests.support.jobs import (
    AS_READING_NOBODY,
    MPIWHY,
    NOBODY,
    environment,
    execute,
    observe,
    offline,
    split_settings,
    stack_named,
)
from tests.support.stacks import PROGRAMS

pytestmark = pytest.mark.full
MPICH, OMPI = "mpich-5.0", "openmpi-5.0"
# UCX otherwise opens its peers' /proc/PID/fd, which a container in a user namespace may not.
APART = {"UCX_POSIX_USE_PROC_LINK": "n", "PMIX_MCA_psec": "native", "APPTAINER_SILENT": "true"}
OB1 = "--mca pml ob1 --mca btl self,sm,tcp --mca smsc ^cma"
# Apptainer's helper for a packed image outlives a container that is killed.
OWN_PROCESSES = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
SHOW_PRELOAD = "sh -c 'echo preload=$LD_PRELOAD; hello'"


def in_image(name):
    containers.image(stack := stack_named(name))
    return stack


def run(line, folder, name=MPICH, **options):
    return observe(in_image(name), line, folder, variables=APART, **options)


def assert_seen_whole(seen, ranks=2):
    assert (seen.status, seen.result["not_observed"]) == (0, [])
    assert (seen.job["ranks"], seen.job["ranks_observed"]) == (ranks, ranks)
    assert seen.job["phases_s"]["init"] > 0
    assert "singleton-ranks" not in seen.problems
    assert "ld.so" not in seen.stderr


def users_preloads(seen):
    (listed,) = set(re.findall(r"preload=(\S*)", re.sub(r"/proc/\d+/fd/\d+", "", seen.stdout)))
    return [each for each in listed.split(":") if each]


def test_the_image_is_old_and_lacks_mpiwhy():
    image = containers.image(stack_named(MPICH))
    script = f"ls /lib64/libc-*; test -e {LIBRARY}"
    done = execute([containers.APPTAINER, "exec", image, "sh", "-c", script], cwd=image.parent)
    assert (done.returncode, done.stdout) == (1, b"/lib64/libc-2.28.so\n")


@pytest.mark.parametrize(
    "line",
    [
        "mpiexec -n 2 apptainer exec image hello",
        "mpiexec -n 2 singularity exec image hello",
        "mpiexec -n 2 apptainer run image hello",
        "mpiexec -n 2 apptainer exec --userns image hello",
        "apptainer exec --pid image mpiexec -n 2 hello",
        "mpiexec -n 2 apptainer exec --no-eval image hello",
        "mpiexec -n 2 apptainer exec --writable --no-mount cwd,bind-paths --pwd / image hello",
        "mpiexec -n 2 apptainer exec image.sif hello",
        "mpiexec -n 2 apptainer exec --userns image.sif hello",
        "mpiexec -n 2 ./image.sif hello",
        "mpiexec -n 2 sh -c 'apptainer exec image hello; true'",
        "mpiexec -n 2 apptainer exec image sh -c 'hello 987<&-; true'",
        "apptainer exec image mpiexec -n 2 hello",
        "apptainer exec --cleanenv image mpiexec -n 2 hello",
        "apptainer exec --contain image mpiexec -n 2 hello",
        "apptainer exec --containall --userns image.sif mpiexec -n 2 hello",
        "apptainer exec --cleanenv image sh -c 'mpiexec -n 2 hello'",
    ],
)  # fmt: skip
def test_ranks_are_seen_with_no_change(line, tmp_path):
    containers.packed_image(stack_named(MPICH))
    assert_seen_whole(run(line, tmp_path))


@pytest.mark.parametrize(
    ("name", "line"),
    [
        (OMPI, f"mpiexec {OB1} -n 2 apptainer exec image hello"),
        (OMPI, f"apptainer exec --containall --writable-tmpfs --env OMPI_ALLOW_RUN_AS_ROOT=1,OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 image mpiexec {OB1} -n 2 hello"),
        ("mvapich-4.1", "mpiexec -n 2 apptainer exec image hello"),  # on glibc 2.17
    ],
)  # fmt: skip
def test_with_other_libraries(name, line, tmp_path):
    assert_seen_whole(run(line, tmp_path, name))


@pytest.mark.parametrize(
    ("name", "line", "lab"),
    [
        (MPICH, "mpiexec -hosts node2,node3 apptainer exec image hello", labs.cluster),
        (MPICH, "mpiexec -hosts node2,node3 apptainer exec --pid image hello", labs.cluster),
        (OMPI, f"mpiexec {OB1} -H node2,node3 {containers.APPTAINER} exec image hello", labs.cluster),
        (MPICH, "srun --mpi=pmi2 -N2 apptainer exec image hello", labs.slurm),
        (OMPI, "srun --mpi=pmix -N2 apptainer exec --bind /run image hello", labs.slurm),
    ],
    ids=["hydra", "own-ids", "openmpi", "srun-pmi2", "srun-pmix"],
)  # fmt: skip
def test_on_other_nodes(name, line, lab, shared):
    seen = run(line, shared, name, lab=lab())
    assert_seen_whole(seen)
    assert seen.job["hosts"] == ["node2", "node3"]


def test_as_a_user_who_is_not_root():
    """Apptainer then makes a user namespace."""
    stack = in_image(MPICH)
    with tempfile.TemporaryDirectory() as home:
        shutil.chown(home, NOBODY)
        command = [MPIWHY, "run", "--stop-on-hang", "--timeout", "30", "--", "mpiexec", "-n", "2"]
        command += ["apptainer", "exec", stack.directory / "image", "trouble", "deadlock"]
        env = environment(stack, {**APART, "HOME": home, "APPTAINER_CONFIGDIR": home})
        done = execute(offline([*AS_READING_NOBODY, *command]), env=env, cwd=home)
    assert "Rank 1 waits in MPI_Recv at trouble.c:24" in done.stderr.decode()
    assert "not observed" not in done.stderr.decode()


@pytest.mark.parametrize(
    "how", ["exec --userns image.sif", "exec --pid image"], ids=["packed", "own-ids"]
)
def test_a_hang_has_its_stacks_and_lines(how, tmp_path):
    containers.packed_image(stack_named(MPICH))
    line = f"apptainer {how} mpiexec -n 2 trouble deadlock"
    seen = run(line, tmp_path, lab=OWN_PROCESSES, options=["--stop-on-hang", "--timeout", "30"])
    assert (seen.first["cause"], seen.result["not_observed"]) == ("deadlock", [])
    assert re.search(r"wait_for_neighbour at \S*trouble.c:24\n +main at \S*trouble.c", seen.stderr)


LATE = "(while test -e /proc/$$/fd/1; do sleep 0.1; done; mpiexec -n 2 hello; echo >~/end) &"


@pytest.mark.parametrize(
    "script",
    [
        f"mkfifo ~/end; {{exec}} sh -c '{LATE}'; read _ <~/end",
        "{exec} sh -c 'exec 987<&-; mpiexec -n 2 hello; true'",
    ],
    ids=["first-has-ended", "first-closed-its-files"],
)
def test_later_processes_load_the_copy_in_the_home_directory(script, tmp_path):
    (home := tmp_path / "home").mkdir(0o700)
    script = script.format(exec=f"apptainer exec --home {home} --bind {home} image")
    assert_seen_whole(run(f"HOME={home} sh -c {shlex.quote(script)}", tmp_path))
    (copy,) = home.glob(".cache/mpiwhy/*/*")
    assert copy.read_bytes() == Path(LIBRARY).read_bytes()


@pytest.mark.parametrize("fault", ["chmod 777 $HOME", "ulimit -f 100", "touch $HOME/.cache"])
def test_no_copy_is_made_where_it_would_do_harm(fault, tmp_path):
    (home := tmp_path / "home").mkdir(0o700)
    inside = f"apptainer exec --home {home} --bind {home} image sh -c 'ls /dev/null; true'"
    seen = run(f"HOME={home} sh -c {shlex.quote(f'{fault}; {inside}')}", tmp_path)
    assert (seen.status, seen.stdout) == (0, "/dev/null\n")
    assert "ld.so" not in seen.stderr
    assert not list(home.glob(".cache/mpiwhy/*/*"))


def test_threads_are_followed_where_the_container_numbers_its_own(tmp_path):
    seen = run("apptainer exec --pid image mpiexec -n 2 hybrid 200 100000", tmp_path)
    assert seen.first["rule"] == "thread-oversubscription"
    assert "2 ranks run 4 busy threads" in seen.first["summary"]


@pytest.mark.parametrize(
    ("line", "preloads"),
    [
        ("mpiexec -n 2 apptainer exec image", []),
        ("LD_PRELOAD=libm.so.6 mpiexec -n 2 apptainer exec image", ["libm.so.6"]),
        ("APPTAINERENV_LD_PRELOAD=libm.so.6 mpiexec -n 2 apptainer exec image", ["libm.so.6"]),
        ("SINGULARITYENV_LD_PRELOAD=libm.so.6 mpiexec -n 2 singularity exec image", ["libm.so.6"]),
        ("mpiexec -n 2 apptainer exec --env LD_PRELOAD=libm.so.6 image", ["libm.so.6"]),
        ("mpiexec -n 2 apptainer exec --bind {own}:/.singularity.d/env/91-environment.sh image", ["libdl.so.2"]),
    ],
    ids=["none", "the-hosts", "variable", "old-variable", "option", "the-images"],
)  # fmt: skip
def test_other_preloads_stay(line, preloads, tmp_path):
    (own := tmp_path / "environment.sh").write_text("export LD_PRELOAD=libdl.so.2\n")
    seen = run(f"{line.format(own=own)} {SHOW_PRELOAD}", tmp_path)
    assert_seen_whole(seen)
    assert users_preloads(seen) == preloads


@pytest.mark.parametrize(
    "line",
    [
        "APPTAINER_BIND=/etc/hosts:/one apptainer exec --bind /etc/hosts:/two image",
        "apptainer exec --cleanenv image",
        "apptainer exec --compat image",
        "apptainer --config {strict} exec image",
        "apptainer exec --no-mount proc --env LD_LIBRARY_PATH=/usr/lib image",
        "LD_PRELOAD=libm.so.6 apptainer exec --cleanenv image",
    ],
    ids=["binds", "cleanenv", "compat", "strict-site", "no-proc", "dropped-preload"],
)
def test_the_container_is_as_without_mpiwhy(line, tmp_path):
    """The same files, variables and messages."""
    stack, strict = in_image(MPICH), tmp_path / "apptainer.conf"
    off = r"(?m)^(user bind control|enable overlay|enable underlay) = .*"
    strict.write_text(re.sub(off, r"\1 = no", containers.CONFIG.read_text()))
    variables, words = split_settings(line.format(strict=strict))
    script = "echo ${LD_PRELOAD%%/proc/*}; unset LD_PRELOAD MPIWHY_RUN; ls / /.singularity.d/*; env"
    alone, observed = (
        execute(
            offline([*before, *words, "sh", "-c", script]),
            env=environment(stack, variables),
            cwd=stack.directory,
        )
        for before in ([], [MPIWHY, "run", "--out", tmp_path / "out", "--"])
    )
    assert (alone.returncode, observed.returncode) == (0, 0)
    ours = re.compile(rb"(OMPI|PRTE)_MCA_\w+_launch_agent=")
    lines = {each for each in observed.stdout.splitlines() if not ours.match(each)}
    assert lines == set(alone.stdout.splitlines())
    assert observed.stderr.partition(b"mpiwhy: ")[0] == alone.stderr


@pytest.mark.parametrize(
    "line",
    [
        "mpiexec -n 2 apptainer exec --env A=1,LD_PRELOAD=libm.so.6 image hello",
        "apptainer exec --compat image mpiexec -n 2 hello",
    ],
)
def test_where_ranks_are_not_seen_the_report_says_what_to_add(line, tmp_path):
    unseen = run(line, tmp_path)
    assert (unseen.status, unseen.result["verdict"]) == (0, "unknown")
    (gap,) = unseen.result["not_observed"]
    options = re.match("Add `(.*)` to the options of Apptainer", gap["remedy"])[1]
    assert_seen_whole(run(line.replace(" image ", f" {options} image "), tmp_path))


@pytest.mark.parametrize("options", ["", "--nv -B /etc/hosts:/one --pwd=/ --env A=1"])
def test_the_programs_arguments_are_not_taken_for_options(options, tmp_path):
    own = "--env LD_PRELOAD=libm.so.6 --no-mount proc"
    line = f"""mpiexec -n 2 apptainer exec {options} image sh -c 'echo "$@"; hello' sh {own}"""
    seen = run(line, tmp_path)
    assert_seen_whole(seen)
    assert seen.stdout.splitlines().count(own) == 2


def test_a_command_without_ranks_may_well_have_the_probe(tmp_path):
    (gap,) = run("apptainer exec image true", tmp_path).result["not_observed"]
    assert gap["cause"].startswith("the command may have started no ranks at all")


def test_a_network_of_its_own_is_named(tmp_path):
    seen = run("mpiexec -n 1 apptainer exec --net --network none image hello", tmp_path)
    (gap,) = seen.result["not_observed"]
    assert (seen.status, seen.result["verdict"], seen.problems) == (0, "unknown", [])
    assert gap["remedy"].startswith("Leave out `--net`")


def test_a_glibc_that_is_too_old_for_the_probe_runs_the_job(tmp_path):
    root, image = containers.sysroot("2.12"), tmp_path / "image"
    containers.install()
    shutil.copytree(root / "lib64", image / "lib64", symlinks=True)
    (image / "bin").mkdir()
    build = [*containers.compiler_for(root), "-std=gnu99", PROGRAMS / "burn.c", "-lrt"]
    subprocess.run([*build, "-o", image / "bin" / "sh"], check=True)
    line = ["mpiexec", "-n", "1", "apptainer", "exec", image, "/bin/sh", "0.01"]
    seen = observe(stack_named(MPICH), line, tmp_path, variables=APART)
    assert (seen.status, seen.result["verdict"]) == (0, "unknown")
    assert seen.stderr.startswith("mpiwhy: ")


@pytest.mark.parametrize("inside", ["./hello", "unset LD_PRELOAD; ./hello"])
def test_a_runtime_that_leaves_the_container_to_a_daemon(inside, tmp_path):
    """A shell stands in for Podman, which needs more of the machine than a test may ask."""
    (tmp_path / "run").write_text(
        f"mkfifo end.$$; cd {stack_named(MPICH).build('hello').parent}\n"
        f"env -u LD_PRELOAD setsid -f sh -c 'sleep 0.3; export LD_PRELOAD={LIBRARY}; "
        f"{inside}; echo >$0' {tmp_path}/end.$$\n"
        f"read <{tmp_path}/end.$$\n"
    )
    line = ["mpiexec", "-n", "2", "-wdir", tmp_path, "bash", "-c", "exec -a podman bash run"]
    seen = observe(stack_named(MPICH), line, tmp_path)
    if inside == "./hello":
        assert_seen_whole(seen)
    else:
        assert seen.result["verdict"] == "unknown"
        assert "to the options of Podman" in seen.result["not_observed"][0]["remedy"]
