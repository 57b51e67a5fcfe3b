"""Another user of the node reads no record, redirects no write, and gets nothing of theirs run."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import pytest

import mpiwhy
from mpiwhy.agent import backtraces
from mpiwhy.probe import LIBRARY, RUN_VARIABLE
from mpiwhy.recording.store import open_directory
from tests.support import labs
from tests.support.halting import STATUS, halted, launch_line
from tests.support.jobs import (
    AS_NOBODY,
    IS_ROOT,
    MPIWHY,
    NOBODY,
    environment,
    execute,
    observe,
    offline,
    require,
    stack_named,
    started,
    wait_for,
)
from tests.support.store_recordings import unpack

full = pytest.mark.full


@pytest.fixture
def stack():
    return stack_named("mpich-5.0")


@pytest.fixture
def sticky():
    """Like /tmp. Other users cannot reach pytest's own folders."""
    require(IS_ROOT, "root, to act as two users")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o1777)
        yield Path(folder)


def stranger(script, folder, check=True):
    done = execute([*AS_NOBODY, "sh", "-ec", script], cwd=folder)
    assert not (check and done.returncode), done.stderr
    return done


def run_hello(stack, folder, *options):
    command = [MPIWHY, *options, "mpiexec", "-n", "2", stack.build("hello")]
    done = execute(offline(command), cwd=folder, env=environment(stack))
    assert (done.returncode, b"2 ranks" in done.stderr) == (0, True), done.stderr
    return done.stderr.decode()


@full
@pytest.mark.parametrize("setup", [":", "mkdir -m 777 r"], ids=["our folder", "their folder"])
def test_they_can_read_nothing_whatever_the_umask(stack, sticky, setup):
    stranger(setup, sticky)
    command = [MPIWHY, "--out", "r", "--fold-output", *launch_line(stack, "run")]
    with halted(command, stack, sticky, umask=0) as job:
        wait_for(lambda: list(sticky.glob("r/*.latest")), "the heartbeat")
        held = [fd for fd in Path(f"/proc/{job.process.pid}/fd").iterdir() if fd.is_file()]
        assert any("memfd:mpiwhy" in os.readlink(fd) for fd in held)
        files = [*sticky.glob("r/*"), *held]
        assert stranger(f"cat {' '.join(map(str, files))}", sticky, check=False).stdout == b""
        assert job.finish()[0] == STATUS
    assert {path.suffix for path in sticky.glob("r/*")} == {".node", ".log"}
    assert stranger("cat r/*", sticky, check=False).stdout == b""


@pytest.mark.parametrize(
    ("setup", "options"),
    [
        ("ln -s target .mpiwhy", []),
        pytest.param("ln -s target r", ["--out", "r", "--fold-output"], marks=full),
        pytest.param("ln -s target r", ["--out", "r/deeper/"], marks=full),
        pytest.param("mkdir d; ln -s ../target d/r", ["--out", "d/r"], marks=full),
        pytest.param("ln -s target r", ["--out", "ours"], marks=full),
    ],
)
def test_their_link_is_not_followed(stack, sticky, setup, options):
    (sticky / "target").mkdir()
    (sticky / "ours").symlink_to("r")
    stranger(setup, sticky)
    stderr = run_hello(stack, sticky, *options)
    assert os.listdir(sticky / "target") == []
    assert "is another user's link" in stderr


@pytest.mark.parametrize(
    "line",
    [
        "plan --ranks 1 --json planted",
        "plan --ranks 1 --launcher openmpi --rankfile planted",
        "report recorded --format json --output planted",
        "fix --out planted -- true",
    ],
)
def test_no_report_is_written_through_their_link(sticky, line):
    unpack("inflated-slots", sticky / "recorded")
    stranger("ln -s target planted", sticky)
    done = execute([MPIWHY, *line.split()], cwd=sticky)
    assert (done.returncode, b"is another user's link" in done.stderr) == (2, True)
    assert not (sticky / "target").exists()


@full
def test_a_link_of_our_own_is_followed(stack, sticky):
    (sticky / "target").mkdir()
    (sticky / ".mpiwhy").symlink_to(sticky / "target")
    assert "lost" not in run_hello(stack, sticky)
    assert len(list(sticky.glob("target/*/*.node"))) == 1


@full
def test_in_a_rootless_container_with_a_linked_scratch_folder(stack, sticky):
    (sticky / "target").mkdir()
    (sticky / "scratch").symlink_to("target")
    container = [
        "unshare",
        "--map-user=1000",
        "--map-group=1000",
        "--pid",
        "--fork",
        "--mount-proc",
    ]
    line = [MPIWHY, "--out", "scratch/r", "mpiexec", "-n", "2", stack.build("hello")]
    done = execute(offline([*container, *line]), cwd=sticky, env=environment(stack))
    assert done.stderr.startswith(b"mpiwhy: no problem found"), done.stderr
    assert len(list(sticky.glob("target/r/*.node"))) == 1


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working directory of another owner, with their links to a scratch folder."""
    require(IS_ROOT, "root, to act as two users")
    monkeypatch.chdir(tmp_path)
    os.mkdir("target")
    for name in ("scratch", ".mpiwhy"):
        os.symlink("target", name)
    for name in (".", "target", "scratch", ".mpiwhy"):
        os.lchown(name, NOBODY, NOBODY)


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("only_ours", [False, True], ids=["recording", "probe"])
def test_a_link_of_the_projects_owner_is_followed_where_the_user_names_it(only_ours):
    os.close(open_directory("scratch/r", 0o700, only_ours))
    with pytest.raises(PermissionError, match="another user's link"):
        open_directory(".mpiwhy/other", 0o700, only_ours)
    assert os.listdir("target") == ["r"]


@full
@pytest.mark.parametrize("lab", ["this node", "another node"])
def test_a_folder_that_they_swap_for_a_link_during_the_run(stack, sticky, lab):
    (sticky / "target").mkdir()
    stranger("mkdir -m 777 .mpiwhy", sticky)
    swap = "cd .mpiwhy; name=$(ls); mv $name moved; ln -s ../target $name"
    hosts = "-hosts node2" * (lab == "another node")
    (sticky / "script").write_text(f"""
        until ls .mpiwhy/*/*.orders; do sleep 0.05; done >/dev/null 2>&1
        {" ".join(AS_NOBODY)} sh -ec '{swap}' || exit 99
        mpiexec {hosts} -n 2 {stack.build("chatty")} 10 10; sleep {0 if hosts else 2.5}
    """)
    command = [*(labs.cluster(2) if hosts else []), MPIWHY, "--fold-output", "sh", "script"]
    done = execute(offline(command), cwd=sticky, env=environment(stack))
    assert (done.returncode, done.stdout[:4]) == (0, b"loop")
    assert os.listdir(sticky / "target") == []


@full
def test_their_files_do_not_join_our_report(stack, sticky, tmp_path):
    (theirs,) = observe(stack, "mpiexec -n 3 ./hello", tmp_path).directory.iterdir()
    os.chmod(shutil.copy(theirs, sticky / "theirs"), 0o644)
    stranger("mkdir -m 777 r", sticky)
    command = [MPIWHY, "--out", "r", "--json", "result.json", *launch_line(stack, "run")]
    with halted(command, stack, sticky) as job:
        (ours,) = wait_for(lambda: list(sticky.glob("r/*.node")), "the recording")
        stranger(f"cp theirs r/{ours.stem}0.node", sticky)
        assert job.finish()[0] == STATUS
    assert [job["ranks"] for job in json.loads((sticky / "result.json").read_text())["jobs"]] == [2]


@full
def test_the_latest_recording_is_never_theirs(stack, sticky):
    (sticky / ".mpiwhy").mkdir()
    (sticky / ".mpiwhy").chmod(0o1777)
    run_hello(stack, sticky)
    stranger("mkdir .mpiwhy/99991231-235959.999-ffff", sticky)
    done = execute([MPIWHY, "report"], cwd=sticky)
    assert (done.returncode, b"2 ranks" in done.stdout) == (0, True)


@full
@pytest.mark.parametrize("theirs", ["cache", "cache/mpiwhy/{}", "cache/mpiwhy/{}/libmpiwhy.so"])
@pytest.mark.parametrize(
    ("verb", "status", "output"),
    [(["sh", "-c", "echo [$LD_PRELOAD]"], 0, b"[]\n"), (["guard"], 125, b"")],
    ids=["run", "guard"],
)
def test_no_probe_is_loaded_through_a_path_that_they_control(sticky, theirs, verb, status, output):
    package = shutil.copytree(Path(mpiwhy.__file__).parent, sticky / "my tools" / "mpiwhy")
    digest = f"{zlib.crc32(bytes(package / 'probe' / 'libmpiwhy.so')):08x}"
    path = sticky / theirs.format(digest)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.parent.chmod(0o1777)
    stranger(f"cp {LIBRARY} {path}" if path.suffix else f"mkdir {path}", sticky)
    variables = {"PYTHONPATH": str(package.parent), "XDG_CACHE_HOME": str(sticky / "cache")}
    command = [sys.executable, "-m", "mpiwhy", *verb]
    done = execute(command, cwd=sticky, env=environment(None, variables))
    assert (done.returncode, done.stdout) == (status, output)
    assert b"XDG_CACHE_HOME" in done.stderr


@full
def test_their_process_cannot_join_a_run_of_root(stack, sticky):
    """A run's id is no secret: /proc/net/unix lists it."""
    probe = shutil.copy(LIBRARY, sticky)
    with halted([MPIWHY, "--out", "r", *launch_line(stack, "run")], stack, sticky) as job:
        (ours,) = wait_for(lambda: list(sticky.glob("r/*.node")), "the recording")
        run = f"{RUN_VARIABLE}={ours.name.partition('.')[0]}"
        rank = ["env", run, f"LD_PRELOAD={probe}", "PMI_RANK=0", "PMI_SIZE=1", "echo", "intruder"]
        done = execute(["nsenter", "--net", "-t", job.process.pid, *AS_NOBODY, *rank], cwd=sticky)
        assert done.stdout == b"intruder\n"
        assert job.finish()[0] == STATUS
    assert b"intruder" not in ours.read_bytes()


@full
def test_a_command_of_root_that_changes_user_is_seen_and_its_launcher_not_run_as_root(sticky):
    stack = stack_named("mpich-4.0")
    hydra = Path(shutil.which(stack.launcher)).resolve()
    (sticky / "their").mkdir()
    for program in (hydra, hydra.with_name("hydra_pmi_proxy"), stack.build("halting")):
        os.chown(shutil.copy(program, sticky / "their"), NOBODY, NOBODY)
    line = [f"their/{hydra.name}", "-n", "2", "their/halting", "run", STATUS]
    probe = shutil.copy(LIBRARY, sticky)  # the checkout may be out of their reach
    (sticky / "launch").write_text(f'LD_PRELOAD={probe} exec {" ".join(AS_NOBODY)} "$@"')
    command = [MPIWHY, "--out", "r", "--json", "result.json", "sh", "launch", *line]
    with halted(command, stack, sticky) as job:
        wait_for(lambda: any(b"MPICH" in p.read_bytes() for p in sticky.glob("r/*.node")), "ranks")
        assert job.finish()[0] == STATUS
    (seen,) = json.loads((sticky / "result.json").read_text())["jobs"]
    assert (seen["ranks_observed"], seen["launcher"]["version"]) == (2, None)


@full
def test_a_stack_of_their_process_is_taken_with_our_tools(sticky):
    stranger(f"printf '#!/bin/sh\\n: >{sticky}/ran' >py-spy; chmod +x py-spy", sticky)
    command = [*AS_NOBODY, "env", f"PATH={sticky}", "/usr/bin/python3", "-c", "input('\\n')"]
    with started(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        stack = backtraces.StackTaker(is_hung=True).take(process.pid, process.pid, None)
    assert not (sticky / "ran").exists()
    assert [frame.function for frame in stack.python] == ["<module>"]


@full
def test_reporting_a_recording_starts_no_process_and_touches_none_of_its_paths(stack, tmp_path):
    require(shutil.which("strace"), "strace")
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    program = shutil.copy(stack.build("chatty"), theirs)
    seen = observe(stack, ["mpiexec", "-n", "5", program, "100", "20000"], tmp_path)
    assert any(bytes(theirs) in path.read_bytes() for path in seen.directory.iterdir())
    trace = ["strace", "-f", "-e", "trace=%process,%file,%network", "-o", tmp_path / "trace"]
    for form in ("text", "html", "markdown", "trace"):
        result = tmp_path / f"{form}.json"
        words = ["report", "--format", form, "--json", result, seen.directory]
        assert execute([*trace, sys.executable, "-m", "mpiwhy", *words]).stdout
        assert json.loads(result.read_text())["jobs"][0]["ranks"] == 5
        calls = (tmp_path / "trace").read_text()
        assert calls.count("execve(") == 1
        for sign in ("clone", "fork(", "connect(", "kill(", str(theirs), str(stack.prefix)):
            assert not [line for line in calls.splitlines() if sign in line and ".py" not in line]
