import json

import pytest

from mpiwhy.cli.main import SUBCOMMANDS, dispatch
from mpiwhy.cli.mistakes import hint_for_command
from tests.support.jobs import MPIWHY, execute
from tests.support.store_recordings import unpack


def mpiwhy(*arguments, cwd=None):
    done = execute([MPIWHY, *arguments], cwd=cwd)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "usage: mpiwhy"),
        (["run"], "no command to run"),
        (["A=1", "B=2"], "no command after the variables"),
        (["run", "--"], "no command to run"),
        (["--jsn", "x", "true"], "--jsn\nDid you mean --json? `mpiwhy run --help`"),
        (["-n", "2", "./app"], "follow the launcher: mpiwhy run -- mpirun"),
        (["--output=r.html", "true"], "--output belongs to `mpiwhy report`"),
        (["report", "--out", "r.html"], "Did you mean --output?"),
        (["fix", "--idle", "yield", "--", "true"], "`mpiwhy fix --help` lists the options"),
        (["demo", "--j", "r.json"], "unrecognized arguments: --j"),
        (["--json", "no/such/r.json", "true"], "not a file in an existing directory"),
        (["--json", "r", "--out", "r", "true"], "not a file in an existing directory"),
        (["attach", "--json", "no/such/r.json", "0"], "not a file in an existing directory"),
        (["--json", "srun", "./app"], "--json lacks its FILE: srun"),
        (["--out", "mpirun", "-n", "2", "./app"], "--out lacks its DIR: mpirun"),
        (["--out", "/dev/null", "true"], "not a directory"),
        (["report"], "There is no recording under .mpiwhy/"),
        (["report", "nowhere"], "There is no recording at nowhere"),
        (["report", "."], "holds no recording"),
        (["report", "/etc/passwd"], "not a file of mpiwhy's"),
        (["report", "run.html"], "mpiwhy report --output run.html"),
        (["explain", "fix"], "mpiwhy fix --help"),
        (["explain", "busywait"], "Did you mean busy-wait?"),
    ],
)
def test_wrong_usage_gets_a_message_and_status_2(arguments, message, tmp_path):
    status, _, err = mpiwhy(*arguments, cwd=tmp_path)
    assert (status, "Traceback" in err, list(tmp_path.iterdir())) == (2, False, [])
    assert message in err


@pytest.mark.parametrize("verb", SUBCOMMANDS)
def test_each_subcommand_has_its_help(verb, capsys):
    with pytest.raises(SystemExit, match="0"):
        dispatch([verb, "--help"])
    assert capsys.readouterr().out.startswith("usage: mpiwhy ")


def test_a_command_that_is_not_found_may_be_a_slip(tmp_path):
    status, _, err = mpiwhy("reprot", cwd=tmp_path)
    assert (status, "Did you mean `mpiwhy report`?" in err) == (127, True)
    assert "before the options" in hint_for_command(["report", "a"])
    status, _, err = mpiwhy("--fail-on", "problem", "stall", "--", "true", cwd=tmp_path)
    assert (status, "join them with a comma" in err) == (127, True)
    assert hint_for_command(["srun", "./app"]) is hint_for_command(["mpirun"]) is None
    assert hint_for_command(["solver", "--", "input"]) is None


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        (["help"], "`mpiwhy --help`"),
        (["help", "fix"], "`mpiwhy fix --help`"),
        (["version"], "`mpiwhy --version`"),
        (["mpirun -n 2 ./app"], "Leave out the quotes"),
        (["app"], "./app"),
        (["chek", "--", "mpirun", "./app"], "`mpiwhy check`"),
        (["fxi", "--", "mpirun", "./app"], "`mpiwhy fix`"),
        (["runn", "--", "mpirun", "./app"], "`mpiwhy run`"),
        (["Check", "mpirun", "./app"], "`mpiwhy check`"),
        (["busy-wait"], "`mpiwhy explain busy-wait`"),
    ],
)
def test_what_a_missing_command_may_have_meant(command, hint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app").touch()
    assert hint in hint_for_command(command)


def test_report_points_into_the_directory_of_an_experiment(tmp_path):
    mpiwhy("--out", "fix-1/run-01", "true", cwd=tmp_path)
    status, _, err = mpiwhy("report", "fix-1", cwd=tmp_path)
    assert (status, "mpiwhy report fix-1/run-01" in err) == (2, True)


@pytest.mark.parametrize("verb", [["run"], ["fix"], ["check"], ["scale", "--ranks", "2"]])
def test_a_forgotten_file_name_does_not_overwrite_the_command(verb, tmp_path):
    (script := tmp_path / "wrap.sh").write_text("exit 0\n")
    script.chmod(0o755)
    status, _, err = mpiwhy(*verb, "--json", "./wrap.sh", "mpirun", "-n", "{n}", cwd=tmp_path)
    assert (status, "lacks its FILE" in err, script.read_text()) == (2, True, "exit 0\n")


@pytest.mark.parametrize(
    "words", ["--out srun -- true", "--out srun --no-stacks true", "--no-stacks true --out srun x"]
)
def test_a_name_like_a_launchers_can_be_meant(words, tmp_path):
    assert mpiwhy(*words.split(), cwd=tmp_path)[0] == 0


def test_check_takes_a_printed_fix_as_it_is(tmp_path):
    node = "--topology", "pack:1 core:4 pu:1", "--launcher", "openmpi-5.0", "--json", "-"
    line = "OMP_NUM_THREADS=2 mpirun --map-by slot:PE=2 -n 2 ./app"
    status, out, _ = mpiwhy("check", *node, "--", *line.split(), cwd=tmp_path)
    assert (status, [rank["threads"] for rank in json.loads(out)["placement"]]) == (0, [2, 2])


@pytest.mark.parametrize(
    ("variables", "warns"),
    [
        ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=4", True),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4", True),
        ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1", False),
        ("SLURM_PROCID=0 SLURM_NTASKS=4", False),  # a batch script
    ],
)
def test_behind_the_launcher_it_says_where_it_belongs(variables, warns, tmp_path):
    done = execute(["env", *variables.split(), MPIWHY, "true"], cwd=tmp_path)
    assert (done.returncode, b"not observed: the other ranks" in done.stderr) == (0, warns)


def test_options_end_at_the_commands_first_word(tmp_path):
    assert mpiwhy("--out", "here", "echo", "--json", "x", "--", cwd=tmp_path)[1] == "--json x --\n"
    assert [path.name for path in tmp_path.iterdir()] == ["here"]


@pytest.mark.parametrize(
    ("out", "named"), [([], []), (["--out", "again"], ["again"]), ([], [".mpiwhy"])]
)
def test_report_shows_the_latest_run_again(out, named, tmp_path):
    mpiwhy(*out, "sh", "-c", "exit 3", cwd=tmp_path)
    _, _, first = mpiwhy(*out, "sh", "-c", "exit 4", cwd=tmp_path)
    assert "exit 4" in first
    assert mpiwhy("report", *named, cwd=tmp_path) == (0, first, "")


def test_report_writes_json_to_stdout(tmp_path):
    status, out, _ = mpiwhy("report", "--json", "-", unpack("proc-bind", tmp_path))
    assert (status, json.loads(out)["findings"][0]["rule"]) == (0, "shared-cores")
