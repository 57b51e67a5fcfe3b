"""The program that each rank of a line would run, with its variables and its thread pools."""

import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate

from mpiwhy.cpulist import Cpus
from mpiwhy.errors import MEASURE_IT, not_modelled
from mpiwhy.launchers import containers, programs
from mpiwhy.launchers.base import Launcher
from mpiwhy.launchers.cmdline import Context
from mpiwhy.launchers.context import LaunchContext
from mpiwhy.launchers.hosts import Share
from mpiwhy.launchers.settings import steering
from mpiwhy.libraries import thread_pools as pools
from mpiwhy.libraries.mpi import Software
from mpiwhy.placement import wrapped_program, wrapper_scripts
from mpiwhy.placement.prefix import Prefix, read_prefix
from mpiwhy.placement.wrapped_program import Files
from mpiwhy.placement.wrapper_scripts import Script
from mpiwhy.recording.records import Gap
from mpiwhy.schedulers.base import Env
from mpiwhy.topology.machine import Machine


def launcher_of_workers(words: Sequence[str]) -> Software | None:
    kind = programs.by_command(words)
    return Software(kind.key, None) if kind and kind.starts_workers else None


class Program:
    """One part of a launch line, or what a script in front of its program makes of it."""

    def __init__(
        self,
        launcher: Launcher,
        context: Context,
        node: LaunchContext,
        files: Files,
        script: Script,
    ) -> None:
        self.script, self.prefix = script, read_prefix(context.program)
        if script.words:
            self.prefix = read_prefix(script.words, self.prefix)
        if not self.prefix.rest:
            raise ValueError("the line names no program")
        env = {**launcher.launch.caller_settings, **launcher.exported_to(context)}
        self.unread_script, self.is_contained = "", False
        self.starter = ""  # a launcher that it runs, whose processes are not counted
        self.unknown = set(script.unknown)  # the variables whose values only a run would tell
        self.outside = env  # the variables that the launcher passes on
        self._look_behind(node, files)
        self.name = self.prefix.rest[0]
        self.settings = steering(self.prefix.applied_to(env))
        self.settings |= pools.flag_settings(self.prefix.rest)
        sizes = {name for pool in pools.POOLS for name in pool.sized_by} & self.unknown
        self.settings = {name: value for name, value in self.settings.items() if name not in sizes}
        is_hidden = self.is_contained or sizes or wrapped_program.runs_the_rest(self.name)
        libraries = None if is_hidden else files.libraries(self.name)
        self.is_opaque = libraries is None or programs.is_python(self.name)
        self.libraries = libraries or []
        if launcher_of_workers(self.prefix.rest):
            self.is_opaque, self.pools, self.libraries = False, [], []
        elif launcher.starts_workers and self.is_opaque and not is_hidden:
            # PyTorch computes with OpenMP, and has its other libraries built in.
            self.is_opaque, self.pools = False, [pools.GOMP]
        elif self.is_opaque:
            self.pools = pools.pools_sized_in(self.settings)
        else:
            self.pools = pools.linked_pools(self.libraries)

    def _look_behind(self, node: LaunchContext, files: Files) -> None:
        """Takes the tools, containers and scripts in front of the program into the prefix."""
        while True:
            words = self.prefix.rest
            if launcher_of_workers(words):
                self.starter = ""
                return
            if programs.by_command(words):
                raise not_modelled(f"`{os.path.basename(words[0])}` inside another launch")
            code = wrapper_scripts.code_of(words, files.script)
            is_wrapper = code is not None or wrapped_program.runs_the_rest(words[0])
            own = words if is_wrapper else words[: 4 if "-m" in words[1:3] else 2]
            self.starter = self.starter or programs.starter_in(f"{' '.join(own)} {code or ''}")
            if code is not None:
                self.unknown |= wrapper_scripts.search(words[0], code)
            elif words[0].endswith(".sh"):
                self.unread_script = words[0]
            if wrapped_program.is_container(words[0]):
                self.is_contained, outside = True, self.prefix.applied_to(self.outside)
                self.prefix.variables |= containers.changed_variables(words, node.env, outside)
            at = wrapped_program.next_command(words, files)
            if not (at and (inner := read_prefix(words[at:], self.prefix)).rest):
                return
            if launcher_of_workers(inner.rest) and not is_wrapper:
                self.unread_script = words[0]
            self.prefix = inner

    def env_with(self, given: Env) -> dict[str, str]:
        """As the program of a rank has it, to which the launcher gives these variables too."""
        return self.prefix.applied_to({**self.outside, **given})

    def sizes(self, machine: Machine, mask: Cpus, threads: int | None) -> dict[pools.Pool, int]:
        if threads:
            return {next(iter(self.pools), pools.PROGRAM): threads}
        cpus, cores = len(mask), machine.count_cores(mask)
        return {pool: pools.size_of(pool, self.settings, cpus, cores) for pool in self.pools}

    def gaps(self, threads: int | None) -> Iterator[Gap]:
        what = f"the threads of {self.name}"
        step = "Give the number of threads in each rank with --threads K."
        missing = [name for name in self.libraries if os.sep not in name]
        if self.is_opaque and not threads:
            cause = (
                "mpiwhy cannot see which libraries it uses, as the file is not on this machine, "
                "or is a script, an interpreter, in a container or statically linked"
            )
            if self.pools:
                cause += ", so only the threads that variables ask for were counted"
            yield Gap(what, cause, step)
        elif missing and not threads:
            yield Gap(what, f"its library {missing[0]} was not found", step)
        if self.starter:
            cause = "mpiwhy counted only the ranks of the launcher in front of it"
            yield Gap(f"the processes that {self.starter} starts", cause, MEASURE_IT)
        if self.unread_script:
            cause = "mpiwhy cannot read it, and assumed that it chooses no CPUs and no threads"
            yield Gap(f"the effect of {self.unread_script}", cause, MEASURE_IT)
        if not pools.openmp_binding_follows_mask(self.settings):
            cause = "OpenMP's variables name CPUs of their own for the threads"
            yield Gap(what, cause, "Measure them with `mpiwhy run`.")


def _contexts_by_rank(launcher: Launcher, share: Share) -> list[Context]:
    if len(contexts := launcher.line.contexts) == 1:
        return contexts * len(share.ranks)
    counts = (context.find(*launcher.rank_count_options) for context in contexts)
    ends = list(accumulate(int(each[-1].values[0]) if each else share.job_ranks for each in counts))
    return [contexts[bisect_right(ends, number)] for number in share.ranks]


def programs_by_rank(
    launcher: Launcher, share: Share, node: LaunchContext, files: Files, given: Sequence[Env]
) -> list[Program]:
    """`given`: for each local rank, the variables by which the launcher lists its GPUs."""
    program = cache(lambda context, script: Program(launcher, context, node, files, script))

    @cache
    def script_in(context: Context) -> Prefix | None:
        prefix = read_prefix(context.program)
        is_followed = prefix.rest and len(share.ranks) <= wrapper_scripts.MOST_RANKS
        return (
            prefix if is_followed and wrapper_scripts.code_of(prefix.rest, files.script) else None
        )

    found = []
    for at, context in enumerate(_contexts_by_rank(launcher, share)):
        script = Script()
        if prefix := script_in(context):
            env = prefix.applied_to({**node.env, **launcher.exported_to(context), **given[at]})
            of_rank = wrapper_scripts.rank_variables(launcher, share, at)
            script = wrapper_scripts.follow(prefix.rest, env, of_rank, files.script)
        found.append(program(context, script))
    return found
