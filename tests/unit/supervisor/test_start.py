"""What is imported before the job starts delays every job, so it is listed here."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

import mpiwhy
from mpiwhy.supervisor.start import on_first_use

UNTIL_THE_FORK = """
import os, sys
before = set(sys.modules)
os.fork = lambda: (print(*set(sys.modules) - before, flush=True), os._exit(0))
from mpiwhy.cli.main import main
main()
"""
OF_MPIWHY = """
    agent agent.socket cli cli.commands cli.commands.run cli.main debug errors
    launchers launchers.forwarding launchers.openmpi launchers.openmpi.launch_agent
    launchers.registry probe recording recording.store schedulers schedulers.registry supervisor
    supervisor.start supervisor.start.command supervisor.start.job supervisor.start.options
    supervisor.start.preload supervisor.start.streams
"""
OF_PYTHON = "__future__ _socket errno fcntl gc pwd signal struct termios threading zlib"


def imported(code, *arguments, cwd):
    env = {"PYTHONPATH": str(Path(mpiwhy.__file__).parent.parent)}
    command = [sys.executable, "-S", "-c", code, *arguments]
    return set(subprocess.check_output(command, cwd=cwd, env=env, text=True, timeout=60).split())


@pytest.mark.parametrize("line", ["mpirun -n 2 ./app", "run -- srun ./app", "ctest -j4"])
def test_only_these_modules_precede_the_job(line, tmp_path):
    code = f"import os, sys, {', '.join(OF_PYTHON.split())}; print(*sys.modules)"
    allowed = imported(code, cwd=tmp_path) | {"mpiwhy", *(f"mpiwhy.{m}" for m in OF_MPIWHY.split())}
    found = imported(UNTIL_THE_FORK, *line.split(), cwd=tmp_path)
    assert "mpiwhy.supervisor.start.job" in found
    assert found - allowed == set()


def test_threads_that_ask_at_once_get_one_object():
    together, got = threading.Barrier(8), []
    get = on_first_use(lambda: [threading.Event().wait(0.01)])
    threads = [
        threading.Thread(target=lambda: (together.wait(), got.append(get()))) for _ in range(8)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [each is got[0] for each in got] == [True] * 8
