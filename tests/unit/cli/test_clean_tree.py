"""A job that asks git whether its checkout is clean gets the answer that it would get alone."""

import os

import pytest

from mpiwhy.recording.store import open_directory, prepare_home
from tests.support.history import History
from tests.support.jobs import MPIWHY, execute

# Until the recording is there, and once more.
JOB = """
while git status --porcelain >> "$1"; [ -z "$(find "$2" -name '*.node' 2>/dev/null)" ]; do :; done
git status --porcelain >> "$1"
"""


@pytest.fixture
def history(tmp_path):
    history = History(tmp_path / "project")
    for number in range(2):
        history.commit({"job.sh": JOB, "n": str(number)})
    return history


@pytest.mark.parametrize("is_old", [False, True], ids=["new", "left by 0.1.0"])
@pytest.mark.parametrize("verb", ["fix"])
def test_git_sees_nothing_at_any_moment(verb, is_old, history, tmp_path):
    if is_old:
        history.write({".mpiwhy/20260101-000000.000-abcd/old": "recording"})
    line = ["sh", "job.sh", tmp_path / "seen", ".mpiwhy"]
    execute([MPIWHY, verb, "--", *line], cwd=history.root)
    assert (tmp_path / "seen").read_text() == history.git("status", "--porcelain") == ""


def test_it_is_made_again_after_a_git_clean(history):
    os.close(open_directory(str(history.root / ".mpiwhy/run"), 0o700))
    history.write({".mpiwhy/run/file": "recording"})
    assert history.git("status", "--porcelain") == ""


def test_a_directory_that_the_user_names_and_their_own_file_are_left_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prepare_home("baseline")
    os.close(open_directory("baseline", 0o700))
    assert [*tmp_path.rglob("*")] == [tmp_path / "baseline"]
    prepare_home(".mpiwhy/run")
    (own := tmp_path / ".mpiwhy/.gitignore").write_text("*.log\n")
    prepare_home(str(tmp_path / ".mpiwhy/run"))
    assert (own.read_text(), os.listdir(".mpiwhy")) == ("*.log\n", [".gitignore"])


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_nothing_is_written_through_a_link_of_that_name(link, tmp_path):
    (tmp_path / ".mpiwhy").mkdir()
    (tmp_path / "empty").touch()
    link(tmp_path / "empty", tmp_path / ".mpiwhy/.gitignore")
    prepare_home(str(tmp_path / ".mpiwhy/run"))
    assert (tmp_path / "empty").read_text() == ""
