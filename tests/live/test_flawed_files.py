"""The real launchers take the files that `check` calls sound, and none of the others."""

import pytest

from tests.support import odd_files
from tests.support.jobs import TWO_CPUS, environment, execute, offline, stack_named

SAY = '#!/bin/sh\necho "$(grep Cpus_allowed_list /proc/self/status | cut -f2) <$*>"\n'
# Nothing in a misread file may be taken for a host to call.
STAY_HERE = {
    "OMPI_MCA_plm_rsh_agent": "false",
    "PRTE_MCA_plm_ssh_agent": "false",
    "HYDRA_LAUNCHER_EXEC": "/bin/false",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC": "/bin/false",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self",
}


def did_as_meant(kind, done):
    lines = done.stdout.decode(errors="replace").split("\n")[:-1]
    if done.returncode or b"keyval parser" in done.stderr or b"invalid value" in done.stderr:
        return False
    if kind in ("hosts", "machines"):
        return len(lines) == 3
    if kind == "ranks":
        return lines == [f"{TWO_CPUS[1]} <>"]
    if kind in ("parameters", "tune"):
        return [line.strip() for line in lines] == ["yields"]  # it echoes a comment's spaces
    return [line.partition(" ")[2] for line in lines] == ["<ab>"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "saved"), [(n, saved) for saved in odd_files.FILES for n in saved.stacks], ids=repr
)
def test_the_launcher_agrees(name, saved, tmp_path):
    stack = stack_named(name)
    odd_files.write(saved, tmp_path)
    (tmp_path / "say").write_text(SAY)
    (tmp_path / "say").chmod(0o755)
    program = stack.build("says_if_it_yields") if saved.kind in ("parameters", "tune") else "./say"
    line = ["timeout", "-k1", "10", stack.launcher, *odd_files.options_of(saved, program)]
    env = environment(stack, {"HOME": str(tmp_path), **STAY_HERE})
    done = execute(offline(line), env=env, cwd=tmp_path)
    assert did_as_meant(saved.kind, done) == (not saved.line), done
