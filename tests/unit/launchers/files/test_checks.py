"""`check` reads a launch's files as the launcher does, and names what that would reject."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpiwhy.agent.collectors.launcher_info import MAX_BYTES, files_of
from mpiwhy.cli.main import dispatch
from mpiwhy.launchers.files import sources
from mpiwhy.launchers.hydra import files as hydra
from mpiwhy.launchers.openmpi import files as openmpi
from mpiwhy.launchers.openmpi import parameter_file
from mpiwhy.libraries.mpi import Software
from mpiwhy.recording import records
from tests.support import odd_files
from tests.support.judging import judged, stored
from tests.support.odd_files import FILES, YIELD
from tests.support.predicting import SOFTWARE

READERS = [
    openmpi.read_host_file,
    lambda text: openmpi.read_rankfile(text, uses_prrte=True),
    lambda text: hydra.read_host_file(text, Software("mpich", "5.0.2")),
    lambda text: parameter_file.read(text, uses_prrte=True),
    lambda text: parameter_file.read_tune_file(text, {}),
    lambda text: openmpi.read_app_file(text, uses_prrte=False),
    lambda text: openmpi.read_app_file(text, uses_prrte=True),
    lambda text: hydra.read_app_file(text, Software("mpich", "4.0.2")),
]
PIECES = [*"a1 =#\"':\t\r\n\0\\\u2028\x85", "//", "/*", "*/", "--mca ", "-x ", "rank 0=", "slots="]


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), "PATH": str(tmp_path / "bin")})

    def run(stack, words):
        told = [f"--launcher={SOFTWARE[stack].name}-{SOFTWARE[stack].version}"] if stack else []
        node = "--topology=pack:1 numa:1 core:4 pu:1"
        status = dispatch(["check", node, *told, "--json=r.json", "--", "mpiexec", *words])
        text = " ".join(capsys.readouterr().out.split())
        return status, json.loads((tmp_path / "r.json").read_text()), text

    return run


@pytest.mark.parametrize(
    ("stack", "saved"), [(stack, saved) for saved in FILES for stack in saved.stacks], ids=repr
)
def test_a_flaw_is_named_and_a_sound_file_is_read(stack, saved, check, tmp_path):
    path = odd_files.write(saved, tmp_path)
    status, result, text = check(stack, odd_files.options_of(saved, "./app"))
    if saved.line:
        name = path if saved.kind == "parameters" else path.name
        assert (status, result["placement"]) == (1, [])
        assert f"line {saved.line} of {name} " in result["not_observed"][0]["cause"]
        assert saved.mend in result["not_observed"][0]["remedy"]
        assert saved.mend in text
    elif saved.kind in ("hosts", "machines"):
        assert result["ranks"] == 3
    elif saved.kind == "ranks":
        assert result["placement"][0]["cpus"] == [1]
    elif saved.kind == "parameters":
        assert result["yields"] is True
    else:
        assert not any(" of f " in gap["cause"] for gap in result["not_observed"])


@pytest.mark.parametrize("text", ["localhost:3\n", "localhost\n" * 3])
@pytest.mark.parametrize(
    ("options", "ranks"), [("-f f", 4), ("-f f -ppn 1", 1), ("-machinefile f -ppn 1", 3)]
)
def test_intel_mpi_counts_ranks_only_in_a_machine_file(text, options, ranks, check, tmp_path):
    (tmp_path / "f").write_text(text)
    assert check("intel", [*options.split(), "./app"])[1]["ranks"] == ranks


def test_each_flaw_is_named_once_and_a_fatal_one_first(check, tmp_path):
    (tmp_path / "f").write_bytes(b"a 4\nb\r\nc\r\nd\r\n")
    _, result, _ = check("openmpi-4.1", ["--hostfile", "f", "./app"])
    first, second = (gap["cause"] for gap in result["not_observed"])
    assert result["refused"]
    assert ("line 2 of f" in first, "2 more lines" in first, "line 1 of f" in second) == (True,) * 3


def test_a_programs_own_file_is_neither_checked_nor_recorded(check, tmp_path):
    (tmp_path / "input").write_text("steps = 100\n")
    line = ["-n", "1", "./app", "-f", "input", "--hostfile", "input"]
    assert check("mpich-5.0", line)[0] == check("openmpi-4.1", line)[0] == 0
    launcher = records.Ancestor((0, 0.0), None, "/none/bin/orterun", ["mpirun", *line], "")
    assert files_of(launcher, str(tmp_path), str(tmp_path)) == []


def test_a_harmless_flaw_in_the_sites_file_leaves_the_prediction(check, tmp_path):
    for folder in ("bin", "etc"):
        (tmp_path / folder).mkdir()
    (tmp_path / "bin/mpiexec").write_text("#!/bin/sh\necho 'mpiexec (OpenRTE) 4.1.4'\n")
    (tmp_path / "bin/mpiexec").chmod(0o755)
    (tmp_path / "etc/openmpi-mca-params.conf").write_text(f"{YIELD} = True\n")
    status, result, text = check(None, ["-n", "1", "./app"])
    assert (status, result["yields"]) == (0, False)
    assert "line 1 of" in text


def test_a_run_names_a_line_that_open_mpi_rejected(tmp_path):
    (tmp_path / ".openmpi").mkdir()
    (tmp_path / ".openmpi/mca-params.conf").write_text(f"# private\n{YIELD} = 1 # yes\n")
    launcher = records.Ancestor((0, 0.0), None, "/none/bin/prterun", ["mpirun", "./app"], "")
    (file,) = files_of(launcher, str(tmp_path), str(tmp_path))
    assert file.text == f"\n{YIELD} = 1 # yes"
    recording = stored("old-file-entry", tmp_path)
    next(
        f for f in recording.all(records.TextFile) if f.role == sources.PARAMETERS
    ).text = file.text
    (finding,) = (f for f in judged(recording)[0]["findings"] if f["rule"] == "ignored-setting")
    assert finding["summary"].startswith("line 2 of")
    assert "`1`" in finding["fixes"][-1]["title"]


def test_a_run_names_a_variable_that_open_mpi_rejected(tmp_path):
    recording = stored("one-rank-per-core", tmp_path)
    for record in (*recording.all(records.Run), *recording.all(records.Process)):
        record.settings = {**record.settings, f"OMPI_MCA_{YIELD}": "True"}
    (finding,) = (f for f in judged(recording)[0]["findings"] if f["rule"] == "ignored-setting")
    assert finding["fixes"][0]["env"] == {f"OMPI_MCA_{YIELD}": "1"}


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_gives_sound_lines_or_flaws(text):
    for read in READERS:
        reading = read(text)
        lines = reading.text.split("\n")
        assert all(1 <= number <= text.count("\n") + 1 for number in reading.flaws)
        assert not any(lines[number - 1] for number in reading.flaws if number <= len(lines))


@pytest.mark.full
@pytest.mark.parametrize("piece", [*'a1 #="\n', "/* ", "-x a ", '--mca a " ', "a:", "= ", "a=, "])
@pytest.mark.parametrize("start", ["", "a = "])
def test_the_largest_file_is_read_in_one_pass(start, piece):
    text = start + piece * (MAX_BYTES // len(piece)) + "!"
    for read in READERS:  # any that took time in the square of the length would need hours
        assert len(read(text).text) <= len(text)
