"""Real launches on nodes that pretend to have 2 packages of 4 cores of 2 threads."""

import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mpiwhy.cpulist import parse_cpus
from mpiwhy.launchers.identity import identify
from mpiwhy.topology.synthetic import parse_description
from tests.support import labs
from tests.support.dry_runs import SILENCE, write_topology
from tests.support.jobs import execute, started
from tests.support.stacks import PROGRAMS

NODE = "pack:2 numa:1 l3:1 core:4 pu:2"
MACHINE = parse_description(NODE)


def prepare(folder):
    """`folder` must be one that all nodes see."""
    write_topology(folder / "node.xml", NODE)
    flags = [f'-DFOLDER="{folder}/seen"', f"-DCPUS={len(MACHINE.cpus)}", "-shared", "-fPIC"]
    source = PROGRAMS / "pretend_cpus.c"
    subprocess.run(["cc", *flags, source, "-o", folder / "pretend.so"], check=True)
    (folder / "seen").mkdir()


def pretence(folder):
    """Variables for a launcher or its daemon."""
    preload = str(folder / "pretend.so")
    return {"HWLOC_XMLFILE": f"{folder}/node.xml", "HWLOC_THISSYSTEM": "1", "LD_PRELOAD": preload}


def as_words(variables):
    return " ".join(f"{name}={value}" for name, value in variables.items())


def slurm(folder):
    settings = [
        f"SLURMD_ENV={as_words(pretence(folder))}",
        "EXTRA_CONF=MpiParams=ports=12000-12999",
    ]
    return ["env", "GPUS=1", *settings, *labs.slurm()]


@contextmanager
def allocation(options, env):
    """The variables inside it."""
    if not options:
        yield env
        return
    command = ["salloc", "-Q", *options.split(), "sh", "-c", "env -0; echo END; read _"]
    with started(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as salloc:
        text = b""
        while not text.endswith(b"\0END\n"):
            text += (line := salloc.stdout.readline())
            assert line, f"salloc {options} failed"
        try:
            yield _variables(text)
        finally:
            salloc.communicate(b"\n", timeout=60)


def _variables(data):
    return dict(entry.split("=", 1) for entry in data.decode().split("\0") if "=" in entry)


@dataclass
class Rank:
    env: dict
    cpus: frozenset

    @property
    def host(self):
        return self.env["HOST"]


def program(folder):
    return f"{PROGRAMS / 'report_rank.sh'} {folder}/seen"


def _rank(path: Path):
    env = _variables(path.read_bytes())
    if listed := env.get("SLURM_CPU_BIND_LIST"):  # slurmd's choice, which repeats for more tasks
        masks = [int(entry, 16) for entry in listed.split(",")]
        bits = masks[int(env["SLURM_LOCALID"]) % len(masks)]
        return Rank(env, frozenset(cpu for cpu in MACHINE.cpus if bits >> cpu & 1))
    files = (path.with_name(f"{env['HOST']}.{pid}") for pid in env["ANCESTRY"].split())
    return Rank(env, next((parse_cpus(f.read_text()) for f in files if f.exists()), MACHINE.cpus))


def launch(argv, env, folder, limit_s=20):
    """The ranks in order, none if the launch failed; and what the launcher said."""
    shutil.rmtree(folder / "seen")
    (folder / "seen").mkdir()
    try:
        done = execute(argv, None, limit_s, env=env, cwd=folder, stdin=SILENCE)
    except subprocess.TimeoutExpired:
        return [], "it did not end"
    ranks = [] if done.returncode else ranks_seen(folder)
    ranks.sort(key=lambda rank: identify(rank.env, {}).rank)
    return ranks, (done.stderr + done.stdout).decode(errors="replace")


def ranks_seen(folder):
    return list(map(_rank, (folder / "seen").glob("rank.*")))
