"""Slurm's srun."""

import re
from collections.abc import Mapping

from mpiwhy.runtimes.forwarding import SLURM_EXPORTS
from mpiwhy.runtimes.launcher import Launcher
from mpiwhy.runtimes.launchline import Grammar

_SWITCHES = """
    O overcommit s oversubscribe exclusive exact overlap l label u unbuffered pty K v vv verbose Q
    kill-on-bad-exit quiet k no-kill multi-prog E preserve-env X disable-status Z no-allocate H
    hold I immediate contiguous spread-job use-min-nodes test-only quit-on-interrupt bcast
"""
_CPUS = ("c", "cpus-per-task")
_BINDING = ("cpu-bind", "cpu_bind")


def passes_all(exports: str) -> bool:
    return "ALL" in exports.upper().split(",")


def in_allocation(settings: Mapping[str, str]) -> bool:
    return "SLURM_JOB_ID" in settings


def cpus_granted(settings: Mapping[str, str]) -> int | None:
    """The most that the job has on one node, from a list such as `8(x2),4`."""
    counts = re.findall(r"(?:^|,)(\d{1,6})", settings.get("SLURM_JOB_CPUS_PER_NODE", ""))
    return max(map(int, counts), default=None)


class Srun(Launcher):
    grammar = Grammar(set(_SWITCHES.split()), glued_letters="ABCDGJKLNSTWabcdeimnopqrtwx")
    rank_count_options = ("n", "ntasks")

    def set_option(self, names: tuple[str, ...], variable: str, value: str) -> None:
        if options := self.line.find(*names):
            for option in options:
                option.set(value)
        elif self.prefers_flags:
            self.line.add(f"--{max(names, key=len)}={value}")
        else:
            self.variables[variable] = value

    def set_variable(self, name: str, value: str | None) -> None:
        self.variables[name] = value  # beside ALL, the caller's value beats the one in --export
        if value is not None and not self.line.find("export") and (limit := self._export_limit()):
            self.line.add(f"--export={limit[1]}")
        for option in self.line.find("export"):
            entries = "".join(option.values).split(",")
            kept = [each for each in entries if each.partition("=")[0] not in (name, "NONE")]
            if value is not None and "ALL" not in kept:
                kept.append(name)
            option.set(",".join(kept) or "NONE")
        if value is None and name not in self.launch.settings:
            del self.variables[name]

    def end_job_with_a_rank(self) -> None:
        if not self.line.find("K", "kill-on-bad-exit"):
            self.set_option(("kill-on-bad-exit",), "SLURM_KILL_BAD_EXIT", "1")

    def forgets_cpus_per_task(self) -> bool:
        release = self.launch.launcher.release if self.launch.launcher else ()
        asked = self.line.find(*_CPUS) or "SRUN_CPUS_PER_TASK" in self.launch.settings
        return (22, 5) <= release < (23, 11) and not asked

    def bind(self, cores: int) -> None:
        one_per_core = any("nomultithread" in str(option) for option in self.line.find("hint"))
        cpus = cores * (1 if one_per_core else self.launch.cpus_per_core)  # Slurm counts threads
        if cpus > 1 or self.line.find(*_CPUS):
            self.set_option(_CPUS, "SRUN_CPUS_PER_TASK", str(cpus))
        self.line.remove(lambda option: option.name in ("O", "overcommit"))
        if not one_per_core:  # srun refuses the two together
            self.set_option(_BINDING, "SLURM_CPU_BIND", "cores")

    def bind_to_numa(self) -> None:
        self.set_option(_BINDING, "SLURM_CPU_BIND", "ldoms")

    def why_not_forwarded(self, to_other_nodes: bool) -> str | None:
        limit = self._export_limit()
        return f"`{limit[0]}` holds it back" if limit else None

    def _export_limit(self) -> tuple[str, str] | None:
        """The flag or variable that limits the ranks' environment, and its list."""
        sources = [(str(option), "".join(option.values)) for option in self.line.find("export")]
        inherited = self.launch.caller_settings
        sources += [
            (f"{name}={inherited[name]}", inherited[name])
            for name in SLURM_EXPORTS
            if name in inherited
        ]
        return sources[0] if sources and not passes_all(sources[0][1]) else None

    def unbind(self) -> None:
        self.set_option(_BINDING, "SLURM_CPU_BIND", "none")

    def why_bound(self) -> str | None:
        if options := [
            o for o in self.line.find(*_BINDING) if re.search("map_|mask_|thread", str(o))
        ]:
            return f"`{options[0]}` sets the binding"
        allocated = self.launch.settings.get("SLURM_CPUS_PER_TASK", "1")
        if self.forgets_cpus_per_task() and allocated != "1":
            return (
                f"the srun of {self.launch.launcher} does not inherit "
                f"--cpus-per-task={allocated} from sbatch or salloc"
            )
        if options := self.line.find(*_CPUS):
            return f"`{options[0]}` sets the CPUs of each task"
        return "srun gives each task one CPU unless --cpus-per-task says otherwise"
