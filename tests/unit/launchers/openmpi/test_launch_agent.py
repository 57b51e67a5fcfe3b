"""The prefix to Open MPI's daemon, in each way in which Open MPI can hand it on."""

import os
import shutil
import subprocess

import pytest

from mpiwhy.launchers.forwarding import forward
from mpiwhy.launchers.openmpi.launch_agent import prefix, without_prefix
from mpiwhy.probe import LIBRARY
from tests.support.jobs import require

NEEDED = {"LD_PRELOAD": LIBRARY, "MPIWHY_RUN": "7:/a%20b"}
ORTE, PRTE = "OMPI_MCA_orte_launch_agent", "PRTE_MCA_prte_launch_agent"
SHELLS = ["bash", "dash", "zsh", "tcsh"]


def daemon_gets(argv, preload=None):
    """Its preload and its run, and what was printed beside. The daemon is `env`."""
    env = {"PATH": "/usr/bin:/bin"} | ({"LD_PRELOAD": preload} if preload else {})
    done = subprocess.run(argv, env=env, capture_output=True, text=True, check=True)
    found = dict(line.partition("=")[::2] for line in done.stdout.splitlines())
    return found.get("LD_PRELOAD"), found.get("MPIWHY_RUN"), done.stderr


def over_ssh(shell, text, login=None):
    require(shutil.which(shell), shell)
    return daemon_gets([shell, "-c", f"{text} env"], login)


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    ("login", "kept"),
    [
        (None, ""),
        ("libm.so.6", "libm.so.6:"),
        ("libm.so.6 libdl.so.2", "libm.so.6 libdl.so.2:"),
        (f"libm.so.6:{LIBRARY}", "libm.so.6:"),
        (LIBRARY, ""),
    ],
    ids=["none", "one", "two", "one and a guard", "a guard"],
)
def test_the_probe_follows_what_the_login_script_preloads(shell, login, kept):
    assert over_ssh(shell, prefix(NEEDED, shell), login) == (kept + LIBRARY, "7:/a%20b", "")


@pytest.mark.parametrize("shell", SHELLS)
def test_a_node_without_mpiwhy_starts_the_daemon_in_silence(shell):
    text = prefix(NEEDED | {"LD_PRELOAD": "/none/libmpiwhy.so"}, shell)
    assert over_ssh(shell, text, "libm.so.6") == ("libm.so.6", None, "")


@pytest.mark.parametrize(("guessed", "shell"), [("bash", "tcsh"), ("tcsh", "bash")])
def test_a_login_shell_of_the_other_kind_starts_the_daemon(guessed, shell):
    assert over_ssh(shell, prefix(NEEDED, guessed), "libm.so.6")[:2] == ("libm.so.6", None)


@pytest.mark.parametrize("shell", SHELLS)
def test_the_text_passes_unchanged_from_daemon_to_daemon(shell):
    require(shutil.which(shell), shell)
    text = prefix(NEEDED, shell)
    passed = subprocess.check_output([shell, "-c", f'printf %s "{text}"'], text=True)
    assert passed.partition("=")[0] == text


def test_a_batch_system_starts_the_daemon_with_the_environment_as_it_is():
    words = [*prefix(NEEDED, "bash").split(" "), "env"]
    assert daemon_gets(words, "libm.so.6") == ("libm.so.6", None, "")


def install(folder, **files):
    (folder / "bin").mkdir(parents=True)
    (folder / "bin" / "mpirun").touch()
    (folder / "etc").mkdir()
    for name, text in files.items():
        (folder / "etc" / f"openmpi-mca-{name.replace('_', '-')}.conf").write_text(text)
    return str(folder / "bin")


def agent_behind_the_prefix(argv, env, variable=ORTE):
    value = forward(argv, env, NEEDED)[1].get(variable)
    assert value is None or "libmpiwhy" in value
    return value and without_prefix(value)


@pytest.mark.parametrize("allocation", ["PBS_JOBID", "LSB_JOBID", "SLURM_JOBID", "SLURM_JOB_ID"])
def test_an_allocation_does_not_tell_that_ssh_is_not_used(allocation):
    assert agent_behind_the_prefix(["mpirun"], {allocation: "7"}, PRTE) == "prted"


def test_a_script_around_srun_gets_no_prefix(tmp_path):
    (tmp_path / "srun").write_text("#!/bin/sh\nexec /usr/bin/srun $@\n")
    env = {"SLURM_JOBID": "7", "PATH": str(tmp_path)}
    assert agent_behind_the_prefix(["mpirun"], env) is None
    assert agent_behind_the_prefix(["mpirun"], env | {"OMPI_MCA_plm": "rsh"}) == "orted"


def test_the_strongest_of_the_users_launch_agents_stays(tmp_path):
    env = {"HOME": str(tmp_path), "PATH": install(tmp_path, params="orte_launch_agent = site\n")}
    assert agent_behind_the_prefix(["mpirun"], env) == "site"
    (tmp_path / ".openmpi").mkdir()
    for text, agent in (("# orte_launch_agent = a\n", "site"), ("orte_launch_agent = a\n", "a")):
        (tmp_path / ".openmpi" / "mca-params.conf").write_text(text)
        assert agent_behind_the_prefix(["mpirun"], env) == agent
    (tmp_path / "tune").write_text("--mca orte_launch_agent tuned\n")
    line = ["mpirun", "--tune", f"none,{tmp_path}/tune"]
    assert agent_behind_the_prefix(line, env) == "tuned"
    assert agent_behind_the_prefix(line, env | {ORTE: ". env.sh && orted"}) == ". env.sh && orted"
    assert agent_behind_the_prefix(line, env, PRTE) == "prted"


def test_an_agent_that_no_variable_may_change_is_left_alone(tmp_path):
    path = install(tmp_path, params_override="orte_launch_agent = site\n")
    assert agent_behind_the_prefix(["mpirun"], {"PATH": path}) is None


def test_one_installations_agent_is_not_forced_on_another(tmp_path):
    path = f"{install(tmp_path / 'a')}:{install(tmp_path / 'b', params='orte_launch_agent = b')}"
    assert agent_behind_the_prefix(["mpirun"], {"PATH": path}) == "orted"
    assert agent_behind_the_prefix(["./script"], {"PATH": path}) is None


def test_odd_files_neither_block_nor_raise(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "binary").write_bytes(b"\xff\xfe launch_agent \0\n")
    (tmp_path / "null").write_bytes(b"orte_launch_agent = a\0b\n")
    for name in ("pipe", "loop", "binary", "null", ".", "x" * 5000, "/proc/self/mem", "/dev/zero"):
        env = forward(["mpirun", "--tune", os.path.join(tmp_path, name)], {}, NEEDED)[1]
        assert without_prefix(env[PRTE]) == "prted"
        assert "\0" not in env.get(ORTE, "")
