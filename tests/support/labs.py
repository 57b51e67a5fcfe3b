"""Throwaway clusters; see tests/lab. Their nodes share this machine's CPUs and the current folder."""

import shutil
from pathlib import Path

import pytest

from tests.support.jobs import IS_ROOT, LAB, require


def cluster(nodes=3):
    require(IS_ROOT and shutil.which("ip") and shutil.which("pgrep"), "root, iproute2 and procps")
    require(not LAB.is_relative_to("/tmp"), "a clone outside /tmp, which is each node's own")
    return [LAB / "cluster.sh", "-n", nodes]


def slurm(big=False):
    require(all(map(shutil.which, ("slurmctld", "slurmd", "srun", "munged"))), "Slurm and munge")
    (guest if big else cluster)()
    return [LAB / "slurm.sh", *["--big"] * big]


def flux():
    """An instance of one node. Debian 12 has no Flux, so CI may skip these."""
    if not shutil.which("flux"):
        pytest.skip("needs flux-core")
    return ["flux", "start"]


def guest():
    """2 sockets of 4 cores of 2 threads, emulated: for masks and /proc, never for timing."""
    needed = ("qemu-system-x86_64", "busybox", "cpio")
    require(IS_ROOT and all(map(shutil.which, needed)), "root, QEMU, busybox-static and cpio")
    return [LAB / "bignode.sh"]


def no_dns():
    require(IS_ROOT and shutil.which("ip"), "root and iproute2")
    return [LAB / "no-dns.sh"]


def little_memory(limit="300M"):
    require(IS_ROOT and Path("/sys/fs/cgroup/memory/tasks").exists(), "root, cgroup v1")
    return [LAB / "memory.sh", limit]
