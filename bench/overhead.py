"""What observing costs a job."""

import re
import subprocess
import time
from functools import partial
from pathlib import Path

from bench.pairs import ratios, spread, wall_s
from tests.support.jobs import MPIWHY, descendants, environment, execute, started
from tests.support.stacks import STACKS


def _place(stack):
    return {"env": environment(stack), "cwd": stack.directory}


def latency():
    """8-byte ping-pong through the probe against straight into MPI, alternating inside one job."""
    for stack in STACKS.values():
        command = [stack.launcher, "-n", "2", stack.build("pingpong")]
        found = {"observed": [], "control": []}
        for _ in range(7):
            for kind, prefix in (("observed", [MPIWHY]), ("control", [])):
                output = execute([*prefix, *command], **_place(stack)).stdout
                assert (b"through a wrapper" in output) == (kind == "observed")
                found[kind].append(float(re.search(rb"wrapped (\S+)", output)[1]))
        print(
            f"latency, {stack.name}: {spread(found['observed'])}; "
            f"control {spread(found['control'])}"
        )


def hello():
    """Wall time of a 2-rank hello, report included."""
    stack = STACKS["openmpi-4.1"]
    command = [stack.launcher, "-n", "2", stack.build("hello")]

    def timed(*prefix):
        return lambda: wall_s([*prefix, *command], **_place(stack))

    print(f"hello: {spread(ratios(timed(MPIWHY), timed(), 41))}")
    print(f"hello, control: {spread(ratios(timed(), timed(), 41))}")


def thread_starts():
    """Starting and joining a thread that does nothing."""
    stack = STACKS["mpich-5.0"]
    command = [stack.launcher, "-n", "1", stack.build("thread_starts")]

    def timed(*prefix):
        return lambda: float(execute([*prefix, *command], **_place(stack)).stdout)

    print(f"thread starts: {spread(ratios(timed(MPIWHY), timed(), 15))}")


def guard():
    """Wall time of a 2-rank hello with the guard on."""
    lines = execute([MPIWHY, "guard"]).stdout.decode()
    for stack in (STACKS["openmpi-4.1"], STACKS["mpich-5.0"]):
        line = f"exec {stack.launcher} -n 2 {stack.build('hello')}"
        guarded, bare = (
            partial(wall_s, ["sh", "-c", first + line], **_place(stack)) for first in (lines, "")
        )
        print(f"guard, {stack.name}: {spread(ratios(guarded, bare, 41))}")


def cpu_s(pids):
    tasks = [task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def _probe_kb(pid):
    """Resident pages of the probe's code and data, and of its record."""
    blocks = re.split(r"\n(?=[0-9a-f]+-[0-9a-f]+ )", Path(f"/proc/{pid}/smaps").read_text())
    ours = [block for block in blocks if re.search(r"libmpiwhy\.so|memfd:mpiwhy", block)]
    return sum(int(re.search(r"\nRss:\s+(\d+)", block)[1]) for block in ours)


def steady_state():
    """mpiwhy's CPU time over the job's, in five windows of 6 s that start after 10 s; memory."""
    stack = STACKS["openmpi-4.1"]
    command = [MPIWHY, stack.launcher, "-n", "2", stack.build("chatty"), "9000000", "200000"]
    with started(command, stderr=subprocess.DEVNULL, **_place(stack)) as agent:
        time.sleep(10)
        ranks = [
            p for p in descendants(agent.pid) if Path(f"/proc/{p}/comm").read_text() == "chatty\n"
        ]
        shares = []
        for _ in range(5):
            own, job = cpu_s([agent.pid]), cpu_s(ranks)
            time.sleep(6)
            shares.append(100 * (cpu_s([agent.pid]) - own) / (cpu_s(ranks) - job))
        peak_kb = int(
            re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{agent.pid}/status").read_text())[1]
        )
        print(f"CPU, % of the job's: {spread(shares)}")
        print(
            f"memory: agent {peak_kb / 1024:.0f} MB, "
            f"probe {max(map(_probe_kb, ranks)) / 1024:.2f} MB a rank"
        )
        agent.terminate()
        agent.wait(30)
