import os
import subprocess
import time

import pytest

from mpiwhy.agent.recorder import Recorder
from mpiwhy.agent.tracked_process import EXEC_S, TrackedProcess
from mpiwhy.libraries.stack_patterns import outside_call
from mpiwhy.linux import procfs
from mpiwhy.probe.calls import CALLS
from mpiwhy.recording.records import Frame, Process

LARGE_COUNT = [call.name for call in CALLS].index("MPI_Allreduce_c")


@pytest.mark.parametrize(
    ("executable", "files", "name"),
    [
        ("/app", ["/lib/libmpi.so.12"], "MPI_Allreduce_c"),
        ("/app", ["/lib/libmpi.so.12", "/lib/libmpifort.so.12"], "MPI_Allreduce"),
        ("/app", ["/lib/libmpich.so.12", "/lib/libmpichfort.so.12"], "MPI_Allreduce"),
        (
            "/app",
            ["/site-packages/mpi4py/MPI.mpich.cpython-311-x86_64-linux-gnu.so"],
            "MPI_Allreduce",
        ),
        ("/usr/bin/python3.11", [], "MPI_Allreduce"),
    ],
)
def test_a_call_has_the_name_that_the_program_wrote(executable, files, name, monkeypatch):
    monkeypatch.setattr(procfs, "code_files", lambda _: files)
    info = Process(0, (os.getpid(), 1.0), None, executable, [], "0", None, [], {}, True)
    process = TrackedProcess(
        info, None, Recorder(print), earlier=None, attached_at=0, mount_namespace=""
    )
    assert process.call(LARGE_COUNT) == CALLS[LARGE_COUNT]._replace(name=name)
    assert outside_call([Frame("PMPI_Allreduce_c", "libmpi.so"), Frame("main", "app")], name) == 1


def test_one_reading_finds_a_child_without_the_probe():
    """A short job may be over before the second."""
    with subprocess.Popen(
        ["sh", "-c", "cat; true"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as shell:
        shell.stdin.write(b"x")
        shell.stdin.flush()
        shell.stdout.read(1)  # so `cat` runs
        time.sleep(2 * EXEC_S)
        executable = procfs.executable(shell.pid)
        info = Process(0, procfs.stat(shell.pid).id, None, executable, [], "0", None, [], {}, True)
        process = TrackedProcess(
            info, None, Recorder(print), earlier=None, attached_at=0, mount_namespace=""
        )
        process.status.unprobed_program = None  # as if the shell had the probe
        assert process.read(procfs.now(), ())
        process.close(procfs.now())
    assert os.path.basename(process.status.unprobed_program) == "cat"
