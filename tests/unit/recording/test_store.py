"""A link that another user plants at any moment of a write is not followed."""

import itertools
import os
import sys
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest

from mpiwhy.errors import UserError
from mpiwhy.experiments.process import RunLog
from mpiwhy.experiments.runner import make_directory
from mpiwhy.recording.secrets import Secrets
from mpiwhy.report.files import open_to_append, write_file, write_output
from tests.support.jobs import IS_ROOT, NOBODY, require


def append(path):
    with open_to_append(path) as file:
        file.write(b"report")


def with_a_step_before_call(number, step, action):
    """Whether `action` made so many calls into C, of which its system calls are some."""
    calls = itertools.count()

    def watch(frame, event, function):
        if event == "c_call" and function.__module__ in ("posix", "io", "_io") and next(calls) == number:  # fmt: skip
            step()

    sys.setprofile(watch)
    try:
        with suppress(OSError, UserError):
            action()
    finally:
        sys.setprofile(None)
    return next(calls) > number


def race(tmp_path, monkeypatch, swapped, action, exists=False):
    """Swaps `out` or `out/file` for a stranger's link, at each moment in turn."""
    require(IS_ROOT, "root, to act as two users")
    for number in itertools.count():
        (place := tmp_path / str(number)).mkdir()
        monkeypatch.chdir(place)
        for name in ("out", "target"):
            os.mkdir(name)
        os.chmod(place, 0o777)
        (place / "target/file").write_text("precious")
        if exists:
            (place / "out/file").write_text("old")

        def plant(place=place):
            with suppress(FileNotFoundError):
                os.rename(place / swapped, place / "moved")
            os.symlink(place / swapped.replace("out", "target"), place / swapped)
            os.lchown(place / swapped, NOBODY, NOBODY)

        was_planted = with_a_step_before_call(number, plant, action)
        assert os.listdir(place / "target") == ["file"], number
        assert (place / "target/file").read_text() == "precious", number
        if not was_planted:
            break
    assert number > 5
    return place


@pytest.mark.parametrize("exists", [False, True], ids=["new", "existing"])
@pytest.mark.parametrize("swapped", ["out", "out/file"])
@pytest.mark.parametrize(
    "write", [lambda path: write_output(b"report", path, "--json"), append], ids=["write", "append"]
)
def test_a_report(write, swapped, exists, tmp_path, monkeypatch):
    place = race(tmp_path, monkeypatch, swapped, lambda: write("out/file"), exists)
    assert (place / "out/file").read_text().endswith("report")


def test_links_of_our_own_and_open_descriptors_are_written_through(tmp_path):
    (tmp_path / "link").symlink_to("absent")
    write_file(b"one", str(tmp_path / "link"))
    assert ((tmp_path / "link").is_symlink(), (tmp_path / "absent").read_text()) == (True, "one")
    reader, writer = os.pipe()
    write_file(b"two", f"/dev/fd/{writer}")
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert pipe.read() == b"two"


def test_the_directory_of_an_experiment_and_its_logs(tmp_path, monkeypatch):
    def experiment():
        log = RunLog(make_directory("scale", "out/runs") / "file")
        os.write(log.descriptor, b"password=made-up\n")
        log.close(Secrets({}))

    place = race(tmp_path, monkeypatch, "out", experiment)
    assert (place / "out/runs/file").read_text().startswith("password=${")


def test_a_log_is_not_written_through_a_link_of_its_name(tmp_path, monkeypatch):
    race(tmp_path, monkeypatch, "out/file", lambda: RunLog(Path("out/file")).close(Secrets({})))


@pytest.mark.parametrize(("mode", "is_refused"), [(0o777, True), (0o1777, False), (0o775, False)])
def test_nothing_is_run_from_a_directory_that_anyone_could_swap(mode, is_refused, tmp_path, monkeypatch):  # fmt: skip
    monkeypatch.chdir(tmp_path)
    os.mkdir("shared")
    os.chmod("shared", mode)
    with pytest.raises(UserError, match="another user can change") if is_refused else nullcontext():
        assert make_directory("bisect", "shared/runs", holds_commands=True).is_dir()
