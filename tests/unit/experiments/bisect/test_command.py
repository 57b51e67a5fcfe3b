"""`mpiwhy bisect` in the checkouts that people have, on commands that need no MPI."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from mpiwhy.cli.commands.bisect import main
from mpiwhy.errors import UserError
from mpiwhy.experiments.bisect.builder import Builder, Untestable
from mpiwhy.experiments.bisect.git import Repository, worktree
from mpiwhy.experiments.bisect.paths import Relocation
from mpiwhy.experiments.runner import Runner
from tests.support.history import History
from tests.support.jobs import MPIWHY, environment, execute, is_alive, started, wait_for


@pytest.fixture
def history(tmp_path):
    history = History(tmp_path / "project")
    history.ids = [history.commit({"sub/status": str(int(n >= 2)), "n": str(n)}) for n in range(3)]
    history.git("tag", "-a", "-m", "First", "v1", history.ids[0])
    return history


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("v1 HEAD true", "after `--` a command"),
        ("v1 HEAD --build make -j4 -- true", "-j4 is no option"),
        ("v0 HEAD -- true", "'v0' is not a commit"),
        ("v1 HEAD:n -- true", "is not a commit"),
        ("main HEAD -- true", "the same commit"),
        ("HEAD v1 -- true", "The good commit comes first"),
        ("v1 HEAD --by busywait -- true", "Did you mean busy-wait?"),
        ("v1 HEAD --link .. -- true", "not in this checkout"),
    ],
)
def test_bad_input_gets_a_message(arguments, message, history, monkeypatch):
    monkeypatch.chdir(history.root)
    with pytest.raises(UserError) as caught:
        main(arguments.split())
    assert (caught.value.status, message in str(caught.value)) == (2, True)


def test_a_busy_checkout_is_left_as_it_is(history, tmp_path):
    history.git("bisect", "start", "main", "v1")
    history.write(
        {"sub/status": "dirty", "sub/try.sh": 'echo >> log; exit $(cat "$1")', "sub/log": ""}
    )
    for hook in ("post-checkout", "reference-transaction"):
        history.write({f".git/hooks/{hook}": f"#!/bin/sh\ntouch {tmp_path}/hooked"})
        (history.root / ".git/hooks" / hook).chmod(0o700)
    before = history.state(), history.git("bisect", "log")
    command = [
        MPIWHY,
        "bisect",
        "v1",
        "main",
        "--json",
        "-",
        "--",
        "sh",
        "try.sh",
        history.root / "sub/status",
    ]
    env = environment(changes={"GIT_DIR": str(history.root / ".git"), "GIT_INDEX_FILE": str(history.root / ".git/index")})  # fmt: skip
    done = execute(command, cwd=history.root / "sub", env=env)
    result = json.loads(done.stdout)
    assert (done.returncode, result["first_bad"], result["borrowed"]) == (
        0,
        history.ids[2],
        ["sub/try.sh"],
    )
    assert (history.state(), history.git("bisect", "log")) == before
    assert ((tmp_path / "hooked").exists(), (history.root / "sub/log").read_text()) == (False, "")
    assert b"uncommitted" in done.stderr


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.full)]
)
def test_an_interrupt_ends_the_build_and_removes_the_worktree(number, history, tmp_path):
    before, build = history.state(), f"cd {tmp_path}; echo $$ > new; mv new pid; exec sleep 60"
    command = [MPIWHY, "bisect", "v1", "main", "--build", build, "--", "true"]
    with started(command, cwd=history.root, stdout=subprocess.PIPE) as process:
        wait_for((tmp_path / "pid").exists, "the build")
        process.send_signal(number)
        out, _ = process.communicate(timeout=60)
    assert (process.returncode, b"Interrupted" in out, history.state()) == (130, True, before)
    assert not is_alive(int((tmp_path / "pid").read_text()))
    assert not list(history.root.glob(".mpiwhy/*/worktree"))


@pytest.fixture
def tree(history, tmp_path):
    with worktree(Repository.around(history.root), history.root / "tree", history.ids[0]) as tree:
        yield tree


def builder_for(tree, command, build=None, **options):
    words = command.split() if isinstance(command, str) else command
    runner = Runner(tree.path.parent.parent)
    return Builder(tree=tree, runner=runner, command=words, build=build, **options)


@pytest.mark.parametrize(("is_incremental", "built"), [(False, "1"), (True, "01")])
def test_each_build_starts_clean_and_without_the_users_products(
    is_incremental, built, history, tree
):
    shutil.copy("/bin/true", history.root / "app")
    builder = builder_for(tree, "./app", "cat n >> app", is_incremental=is_incremental)
    for commit in history.ids[:2]:
        builder.prepare(commit)
    assert ((tree.path / "app").read_text(), builder.borrowed) == (built, [])


def test_a_program_that_only_some_commits_build_is_not_replaced_by_the_users(history, tree):
    shutil.copy("/bin/true", history.root / "app")
    builder = builder_for(tree, "./app", "grep -q 0 n || cp /bin/false app")
    builder.prepare(history.ids[0])
    with pytest.raises(UserError, match="GOOD does not"):
        builder.prepare(history.ids[2])


def test_untracked_files_are_copied_and_environments_linked(history, tree):
    history.write({"make.sh": "cat deps/a > made", "in put": "1", "env/pyvenv.cfg": "", "env/bin/python": "", "deps/a": "2"})  # fmt: skip
    builder = builder_for(tree, ["env/bin/python", "in put"], "sh make.sh", linked=[Path("deps")])
    builder.prepare(history.ids[0])
    assert [(tree.path / name).read_text() for name in ("made", "in put")] == ["2", "1"]
    assert [(tree.path / name).is_symlink() for name in ("env", "in put")] == [True, False]


def test_a_build_has_a_time_limit(history, tree):
    with pytest.raises(Untestable, match="does not build within"):
        builder_for(tree, "true", "sleep 60", build_limit_s=0.1).prepare(history.ids[0])


def test_a_build_that_removes_the_link_to_git_cannot_turn_git_on_the_checkout(history, tree):
    history.write({"n": "dirty"})
    builder = builder_for(tree, "true", "rm -f .git")
    for commit in history.ids[:2]:
        builder.prepare(commit)
    assert [(root / "n").read_text() for root in (history.root, tree.path)] == ["dirty", "1"]


def test_submodules_follow_their_commit_with_no_fetch(history, tree, tmp_path):
    library, commits = History(history.root / "library"), []
    for n in "ab":
        library.commit({"version": n})
        history.git("add", "library")
        commits.append(history.commit({"n": n}))
    for commit, version in zip(commits * 2, "abab", strict=True):
        tree.check_out(commit, clean=True)
        assert (tree.path / "library/version").read_text() == version
    tree.check_out(history.ids[0], clean=True)
    assert not (tree.path / "library").exists()
    assert library.git("symbolic-ref", "HEAD") == "refs/heads/main"


@pytest.mark.parametrize(
    ("here", "typed", "meant"),
    [
        ("", "@/p/app -I@/p --in=@/p/a:@/p/b", "/t/app -I/t --in=/t/a:/t/b"),
        ("", "@/p2/app /q@/p/app .@/p/app 1..3", None),
        ("sub", "cmake .. && ../app ../../data", "cmake .. && ../app @/data"),
        ("", "../p/app; cd ../data", "/t/app; cd @/data"),
        ("", "mkdir b && cd b && cmake .. && ../configure ../data", None),
    ],
)
def test_paths_keep_their_meaning(here, typed, meant, tmp_path):
    for folder in ("data", "p/app"):
        (tmp_path / folder).mkdir(parents=True)
    repository, env = Repository(tmp_path / "p", Path(here)), {"PYTHONPATH": f"{tmp_path}/p/src:/x"}
    relocation = Relocation(repository, Path("/t"), env)
    moved = relocation.moved(typed.replace("@", str(tmp_path)))
    assert moved.replace(str(tmp_path), "@") == (meant or typed)
    assert relocation.variables()["PYTHONPATH"] == f"/t/src:{env['PYTHONPATH']}"
