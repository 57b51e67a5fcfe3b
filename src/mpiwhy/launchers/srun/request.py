"""What a line of srun asks for, once its options are laid over its variables."""

from functools import cached_property

from mpiwhy.cpulist import positive, whole_number
from mpiwhy.launchers import hosts
from mpiwhy.launchers.context import LaunchContext
from mpiwhy.launchers.srun.line import SrunLine, without_verbosity
from mpiwhy.schedulers.slurm import SLURM
from mpiwhy.schedulers.tres import gpus_in, gpus_in_tres

# From `env_vars` in srun's opt.c. sbatch and salloc pass their options on in this way.
_OF_THE_SAME_NAME = """
    core-spec cpu-bind cpus-per-gpu distribution exact exclusive gpus gpus-per-node gpus-per-socket
    gpus-per-task gres hint ntasks-per-core ntasks-per-gpu ntasks-per-node overcommit thread-spec
    threads-per-core tres-per-task
"""
_VARIABLES = {
    "nodes": ("SLURM_JOB_NUM_NODES",),
    "ntasks": ("SLURM_NTASKS", "SLURM_NPROCS"),
    **{name: (f"SLURM_{name.upper().replace('-', '_')}",) for name in _OF_THE_SAME_NAME.split()},
}


class Request:
    def __init__(self, launcher: SrunLine, node: LaunchContext) -> None:
        self.launcher, self.line, self.env = launcher, launcher.line, node.env
        self.context = launcher.line.contexts[0]
        self.is_in_job = SLURM.job_variable in node.env

    def is_since(self, *release: int) -> bool:
        """A Slurm of unknown version counts as the newest."""
        return not self.launcher.release or self.launcher.release >= release

    def _variable(self, option: str) -> str | None:
        return next((name for name in _VARIABLES.get(option, ()) if self.env.get(name)), None)

    def source(self, option: str) -> str:
        """The option or the variable that gives it, for a sentence; empty if none does."""
        if typed := self.line.find(option):
            return f"`{typed[-1]}`"
        return f"{name}={self.env[name]}" if (name := self._variable(option)) else ""

    def text(self, option: str) -> str:
        if typed := self.line.find(option):
            return typed[-1].value
        return self.env[name] if (name := self._variable(option)) else ""

    def count(self, option: str) -> int | None:
        return positive(self.text(option), source) if (source := self.source(option)) else None

    @cached_property
    def allocated(self) -> list[hosts.Host]:
        return hosts.in_allocation(self.env)

    @cached_property
    def cpus_per_task(self) -> int | None:
        given = self.launcher.cpus_per_task(self.context)
        return positive(*given) if given else None

    @property
    def cpus_per_gpu(self) -> int | None:
        return None if self.cpus_per_task else self.count("cpus-per-gpu")

    @property
    def gpus(self) -> int:
        return gpus_in(self.text("gpus"))

    @property
    def gpus_of_job(self) -> int:
        return gpus_in(self.env.get("SLURM_GPUS", ""))

    @property
    def gpus_per_node(self) -> int:
        return gpus_in_tres(self.text("gres")) or gpus_in(self.text("gpus-per-node"))

    @property
    def gpus_per_task(self) -> int:
        in_tres = gpus_in_tres(self.text("tres-per-task"))
        return gpus_in(self.text("gpus-per-task")) or in_tres

    @cached_property
    def hints(self) -> list[str]:
        return self.launcher.hint(self.context).lower().split(",")

    @property
    def cpu_bind(self) -> str:
        """In lower case. A hint that is in force has cancelled it."""
        return "" if any(self.hints) else without_verbosity(self.text("cpu-bind"))

    @property
    def tasks_per_core(self) -> int | None:
        if self.is_in_job and not self.is_since(23, 2):  # it was only for a job
            return None
        is_cancelled = self.line.find("hint") and any(self.hints)
        return None if is_cancelled else self.count("ntasks-per-core")

    @property
    def tasks_per_socket(self) -> int | None:
        """A step has its job's, but binds to sockets only for its own."""
        of_job = whole_number(self.env.get("SLURM_NTASKS_PER_SOCKET"))
        return self.count("ntasks-per-socket") or of_job

    @property
    def threads_per_core(self) -> int | None:
        return self.launcher.threads_per_core(self.context)

    @property
    def overcommits(self) -> bool:
        return bool(self.source("overcommit"))

    @property
    def is_exclusive(self) -> bool:
        """Unlike `--exclusive=user`, which only keeps the jobs of others away."""
        kinds = ("", "exclusive", "allocation")
        is_given = self.source("exclusive") and not self.line.find("oversubscribe")
        return bool(is_given) and self.text("exclusive").lower() in kinds

    @cached_property
    def node_info(self) -> list[int | None]:
        """The sockets, cores and threads that `-B` or its three longer forms ask for."""
        parts = [*self.text("extra-node-info").split(":"), "", ""]
        names = "sockets-per-node", "cores-per-socket", "threads-per-core"
        texts = (self.text(name) or part for name, part in zip(names, parts, strict=False))
        return [whole_number(text.partition("-")[0]) for text in texts]

    @property
    def plane_size(self) -> int | None:
        size = self.text("distribution").partition("=")[2] or self.env.get("SLURM_DIST_PLANESIZE")
        return whole_number(size) if self.distribution[0] == "plane" else 1

    @property
    def packs_nodes(self) -> bool:
        return "pack" in self.text("distribution").lower().split(",")

    @cached_property
    def distribution(self) -> tuple[str, str]:
        """Over the nodes and over the sockets. The second is empty if the site chooses it."""
        nodes, sockets, *_ = [*self.text("distribution").lower().partition(",")[0].split(":"), ""]
        if nodes.startswith("plane"):
            return "plane", "block"
        return "cyclic" if nodes == "cyclic" else "block", sockets.replace("*", "cyclic")
