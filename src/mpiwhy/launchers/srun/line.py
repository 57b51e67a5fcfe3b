"""Reads and edits a line of srun."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from mpiwhy.cpulist import whole_number
from mpiwhy.launchers.base import Launcher
from mpiwhy.launchers.cmdline import Context, Grammar
from mpiwhy.schedulers.slurm import SLURM
from mpiwhy.schedulers.tres import cpus_in_tres, tres_with_cpus

# From `slurm_opt.c` of Slurm 20.11 to 26.05, and from the plug-ins pyxis, mpibind and uenv.
_OPTIONS = Grammar(
    switches="""
        async consolidate-segments contiguous debugger-test disable-status|X exact help|h hold|H
        interactive label|l multi-prog no-allocate|Z overcommit|O oversubscribe|s parsable
        preserve-env|E quiet|Q quit-on-interrupt reboot spread-job spread-segments stepmgr
        test-only unbuffered|u usage use-min-nodes verbose|v version|V wait-for-children whole
        container-entrypoint container-entrypoint-log container-mount-home container-readonly
        container-remap-root container-writable no-container-entrypoint no-container-mount-home
        no-container-remap-root
    """,
    optional="""
        bcast compress exclusive external-launcher immediate|I kill-on-bad-exit|K nice no-kill|k
        oom-kill-step overlap propagate pty resv-ports send-libs x11
    """,
    valued="""
        accel-bind account|A acctg-freq autocomplete bb bbf bcast-exclude begin|b chdir|D cluster
        cluster-constraint clusters|M comment constraint|C container container-id container-type
        context core-spec|S cores-per-socket cpu-bind|cpu_bind cpu-freq cpus-per-gpu
        cpus-per-task|c deadline delay-boot dependency|d distribution|m epilog error|e exclude|x
        export extra extra-node-info|B gid gpu-bind gpu-freq gpus|G gpus-per-node gpus-per-socket
        gpus-per-task gres gres-flags het-group|pack-group hint ignore-signals input|i job-name|J
        jobid licenses|L mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu
        mem-update mincpus mpi msg-timeout network nodefile|F nodelist|w nodes|N ntasks|n
        ntasks-per-core ntasks-per-gpu ntasks-per-node|tasks-per-node ntasks-per-socket
        ntasks-per-tres open-mode output|o partition|p power prefer priority profile prolog qos|q
        relative|r reservation resources segment signal slurmd-debug sockets-per-node switches
        task-epilog task-prolog thread-spec threads|T threads-per-core time|t time-min tmp
        treewidth tres-bind tres-per-task uid wait|W wckey
        container-env container-image container-mounts container-name container-save
        container-workdir environment mpibind uenv view
    """,
    is_getopt=True,
)
SINCE = {
    name: release
    for release, names in {
        (21, 8): "bcast-exclude container context send-libs",
        (22, 5): "prefer",
        (23, 2): "autocomplete container-id extra tres-per-task",
        (23, 11): "external-launcher treewidth tres-bind",
        (24, 5): "segment stepmgr",
        (24, 11): "oom-kill-step",
        (25, 5): "wait-for-children",
        (25, 11): "consolidate-segments resources spread-segments",
        (26, 5): "async container-type ignore-signals mem-update parsable",
    }.items()
    for name in names.split()
}
EXPORT_VARIABLES = ("SRUN_EXPORT_ENV", "SLURM_EXPORT_ENV")  # as `sbatch --export=NONE` leaves them
_ONE_THREAD_HINTS = re.compile("(?i)nomultithread|compute_bound|memory_bound")
_VERBOSITY = ("v", "verbose", "q", "quiet")
# Slurm gives the tasks the variable of each of these options.
_VARIABLES = {
    "SLURM_CPUS_PER_TASK": ("cpus-per-task", "tres-per-task"),
    "SLURM_TRES_PER_TASK": ("cpus-per-task", "tres-per-task", "gpus-per-task"),
    "SLURM_CPUS_PER_GPU": ("cpus-per-gpu",),
    "SLURM_THREADS_PER_CORE": ("threads-per-core", "hint", "extra-node-info"),
    "SLURM_MPI_TYPE": ("mpi",),
}


@cache
def _options_of(release: tuple[int, ...]) -> Grammar:
    def known(names: str) -> str:
        return " ".join(name for name in names.split() if SINCE.get(name, ()) <= release)

    lists = _OPTIONS.switches, _OPTIONS.optional, _OPTIONS.valued
    switches, optional, valued = map(known, lists)
    return replace(_OPTIONS, switches=switches, optional=optional, valued=valued)


def _exported(text: str) -> list[str]:
    """The entries of --export, in which quotes may hold commas."""
    return re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", text)


def passes_all(exports: str) -> bool:
    return "ALL" in exports.upper().split(",")


def without_verbosity(binding: str) -> str:
    return ",".join(word for word in binding.lower().split(",") if word not in _VERBOSITY)


class SrunLine(Launcher):
    """The parts of `srun A : B` each have their own CPUs, hint and binding, and share the rest."""

    grammar = _OPTIONS
    rank_count_options = ("ntasks",)
    _cpus_needed = 0  # on a node, by the edited line

    def own_grammar(self) -> Grammar:
        return _options_of(self.release) if self.release[1:] else _OPTIONS

    def exported_to(self, context: Context) -> dict[str, str]:
        """Beside ALL, the caller's value beats the one in the list."""
        text, caller = context.last_value("export"), self.launch.caller_settings
        entries = (entry.partition("=") for entry in _exported(text))
        listed = {name: value.strip("\"'") for name, equals, value in entries if equals}
        return {n: v for n, v in listed.items() if not (passes_all(text) and n in caller)}

    def forwards(self, name: str) -> bool:
        limit = self._export_limit()
        return not limit or any(each.partition("=")[0] == name for each in _exported(limit[1]))

    def sets_itself(self, name: str) -> bool:
        if name == "SLURM_CPU_BIND":  # it is then Slurm's account of the binding
            return "SLURM_CPU_BIND_TYPE" in self.launch.settings
        if name == "SLURM_NTASKS":  # every task has it, whether or not srun was given it
            return self.launch.settings.keys() >= {"SLURM_PROCID", "SLURM_STEP_ID"}
        entries = (entry for o in self.line.find("export") for entry in o.value.split(","))
        is_listed = any(entry.startswith(name + "=") for entry in entries)
        by_option = self.line.find(*_VARIABLES.get(name, ()))
        return is_listed or bool(by_option) or super().sets_itself(name)

    def _set_option(self, name: str, variable: str, value: str) -> None:
        """For one that the first part passes on to the others."""
        if options := self.line.find(name):
            for option in options:
                option.set(value)
        elif self.prefers_flags:
            self.line.add(f"--{name}={value}")
        else:
            self.variables[variable] = value

    def set_variable(self, name: str, value: str | None) -> None:
        super().set_variable(name, value)
        if value is not None:
            if name not in self.variables:  # an `env` in front of the program has it
                return
            if not self.line.find("export") and (limit := self._export_limit()):
                self.line.add(f"--export={limit[1]}")
        for option in self.line.find("export"):
            entries = _exported(option.value)
            others = [entry for entry in entries if entry.partition("=")[0] != name]
            kept = [entry for entry in others if entry.upper() not in ("NONE", "NIL")]
            # Beside ALL, the caller's value beats the one in --export.
            if value is not None and not passes_all(option.value):
                kept.append(name)
            if value is not None or others != entries:
                option.set(",".join(kept) or "NONE")

    def end_job_with_a_rank(self) -> None:
        self.line.remove([o for o in self.line.find("kill-on-bad-exit") if o.value == "0"])
        if not self.line.find("kill-on-bad-exit"):
            self._set_option("kill-on-bad-exit", "SLURM_KILL_BAD_EXIT", "1")

    def serve_library(self) -> bool:
        # An MPICH that ignored pmi2 was built for PMIx.
        needs_pmix = self.launch.mpi.needs_pmix or self.line.values("mpi")[:1] == ["pmi2"]
        self._set_option("mpi", "SLURM_MPI_TYPE", "pmix" if needs_pmix else "pmi2")
        return True

    @property
    def _cpus_variables(self) -> tuple[str, ...]:
        """Those that stand for --cpus-per-task; both, if the version is not known."""
        if not self.release:
            return ("SRUN_CPUS_PER_TASK", "SLURM_CPUS_PER_TASK")
        has_own = (22, 5) <= self.release < (23, 11)
        return ("SRUN_CPUS_PER_TASK",) if has_own else ("SLURM_CPUS_PER_TASK",)

    def whole_node(self, cpus: int) -> str:
        """The option that gives a step all CPUs of its nodes, which a list of CPUs may then name.
        A plain --exclusive does not: the step gets only as many as its tasks ask for."""
        return "--exclusive=allocation" if self.release >= (26, 5) else f"--mincpus={cpus}"

    @property
    def needs_job_for_whole_node(self) -> bool:
        """In these releases --mincpus only chooses among nodes, and no other option serves."""
        return (24, 11) <= self.release < (26, 5)

    @property
    def reads_cpus_in_tres(self) -> bool:
        return not self.release or self.release >= (23, 2)

    @property
    def takes_one_count_only(self) -> bool:
        """23.02 dies of --cpus-per-task beside CPUs in SLURM_TRES_PER_TASK, even if they agree."""
        tres = self.variable("SLURM_TRES_PER_TASK")
        return (23, 2) <= self.release < (23, 11) and bool(cpus_in_tres(tres))

    def cpus_per_task(self, context: Context) -> tuple[str, str] | None:
        """The count as typed, and where it stands."""
        found = [(o.value, f"`{o}`") for o in reversed(context.find("cpus-per-task"))]
        if self.reads_cpus_in_tres:
            found += [(cpus_in_tres(o.value), f"`{o}`") for o in context.find("tres-per-task")]
        if not context.find("cpus-per-gpu"):
            found += [(self.variable(n), f"{n}={self.variable(n)}") for n in self._cpus_variables]
            if self.reads_cpus_in_tres and not context.find("tres-per-task"):
                tres = self.variable("SLURM_TRES_PER_TASK")
                found.append((cpus_in_tres(tres), f"SLURM_TRES_PER_TASK={tres}"))
        return next((each for each in found if each[0]), None)

    @property
    def _cancel_hint(self) -> tuple[str, ...]:
        newer = ("sockets-per-node", "cores-per-socket") if self.release >= (25, 11) else ()
        return ("threads-per-core", "ntasks-per-core", "extra-node-info", *newer)

    def hint(self, context: Context) -> str:
        """The one in force: a conflicting option silently cancels it."""
        binding = without_verbosity(context.last_value("cpu-bind"))
        is_obsolete = binding == "rank" and self.release >= (24, 11)
        if context.find(*self._cancel_hint) or (binding and not is_obsolete):
            return ""
        if context.find("hint") or not without_verbosity(self.variable("SLURM_CPU_BIND")):
            return context.last_value("hint") or self.variable("SLURM_HINT")
        return ""

    def threads_per_core(self, context: Context) -> int | None:
        """The limit on the hardware threads that count as CPUs. An allocation's binds its steps."""
        hints = [self.hint(context)]
        if SLURM.job_variable in self.launch.caller_settings:
            hints.append(self.variable("SLURM_HINT"))
        if any(map(_ONE_THREAD_HINTS.search, hints)):
            return 1
        limits = [
            whole_number(context.last_value("threads-per-core")),
            whole_number("".join(context.last_value("extra-node-info").split(":")[2:3])),
            whole_number(self.variable("SLURM_THREADS_PER_CORE")),
        ]
        return min(filter(None, limits), default=None)

    def _cpus_per_core(self, context: Context) -> int:
        most = self.launch.cpus_per_core
        return min(most, self.threads_per_core(context) or most)

    @property
    def cpus_per_core(self) -> int:
        return min(map(self._cpus_per_core, self.line.contexts))

    def _cpus_as_variables(self, cpus: int) -> dict[str, str] | None:
        """None where a script or an allocation inside the command would override them."""
        tres, caller = self.variable("SLURM_TRES_PER_TASK"), self.launch.caller_settings
        names = () if self.takes_one_count_only else self._cpus_variables
        variables = dict.fromkeys(names, str(cpus))
        if self.reads_cpus_in_tres and cpus_in_tres(tres):  # srun dies if the two disagree
            variables["SLURM_TRES_PER_TASK"] = tres_with_cpus(tres, cpus)
        is_overridden = any(self.variable(name) != caller.get(name, "") for name in variables)
        return None if is_overridden or self.variable("SLURM_CPUS_PER_GPU") else variables

    def _set_cpus(self, context: Context, cpus: int) -> None:
        asked, by_gpu = self.cpus_per_task(context), context.find("cpus-per-gpu")
        if cpus == 1 and not (asked or by_gpu):
            return
        self.line.remove(by_gpu)  # srun refuses the two together
        in_tres = [option for option in context.find("tres-per-task") if cpus_in_tres(option.value)]
        for option in in_tres:
            option.set(tres_with_cpus(option.value, cpus))
        for option in context.find("cpus-per-task"):
            option.set(str(cpus))
        if not (context.find("cpus-per-task") or (in_tres and self.reads_cpus_in_tres)):
            is_plain = len(self.line.contexts) == 1 and not (self.prefers_flags or by_gpu)
            if is_plain and (variables := self._cpus_as_variables(cpus)):
                self.variables |= variables
            elif self.takes_one_count_only and not context.find("tres-per-task"):
                tres = tres_with_cpus(self.variable("SLURM_TRES_PER_TASK"), cpus)
                self.line.add_to(context, f"--tres-per-task={tres}")
            else:
                self.line.add_to(context, f"--cpus-per-task={cpus}")
        self._keep_task_count(context)

    def _keep_task_count(self, context: Context) -> None:
        """Given CPUs for each task and no count, srun starts as many tasks as fit."""
        counts = ("ntasks", "ntasks-per-node", "ntasks-per-gpu", "multi-prog")
        if context.find(*counts) or self.variable("SLURM_NTASKS"):
            return
        if len(self.line.contexts) > 1:
            self.left_to_user.append("give each part of the srun line its --ntasks")
        elif tasks := self.launch.settings.get("SLURM_STEP_NUM_TASKS"):
            if self.prefers_flags:
                self.line.add_to(context, f"--ntasks={tasks}")
            else:
                self.variables["SLURM_NTASKS"] = tasks

    def _set_binding(self, context: Context, policy: str) -> None:
        if hint := self.hint(context):  # a binding cancels it, and this says what it said
            self.line.remove(context.find("hint"))
            if _ONE_THREAD_HINTS.search(hint) and not self.variable("SLURM_THREADS_PER_CORE"):
                self.line.add_to(context, "--threads-per-core=1")
        if options := context.find("cpu-bind"):
            for option in options:
                kept = [word for word in option.value.split(",") if word.lower() in _VERBOSITY]
                option.set(",".join([*kept, policy]))
        elif self.prefers_flags or hint:
            self.line.add_to(context, f"--cpu-bind={policy}")
        else:
            self.variables["SLURM_CPU_BIND"] = policy

    def _revive_hint(self, context: Context) -> None:
        """Takes away a binding that cancels the line's own hint."""
        if context.find("hint") and not context.find(*self._cancel_hint):
            self.line.remove([o for o in context.find("cpu-bind") if without_verbosity(o.value)])

    def bind(self, cores: int) -> None:
        self.line.drop("overcommit")
        for context in self.line.contexts:
            self._revive_hint(context)
            self._set_cpus(context, cores * self._cpus_per_core(context))
            if not self.hint(context):  # a hint binds by itself
                self._set_binding(context, "cores")
        self._cpus_needed = cores * self.cpus_per_core * self.launch.ranks_per_host

    def heed_command(self, command: Sequence[str]) -> None:
        granted = SLURM.cpus_granted(self.launch.settings)
        asker = next((w for w in map(os.path.basename, command) if w in ("salloc", "sbatch")), None)
        if asker and granted and granted < self._cpus_needed:
            each = self._cpus_needed // self.launch.ranks_per_host
            self.left_to_user.append(f"give both {asker} and srun --cpus-per-task={each}")

    def bind_to_numa(self) -> None:
        for context in self.line.contexts:
            self._set_binding(context, "ldoms")

    def why_not_forwarded(self, to_other_nodes: bool) -> str | None:
        limit = self._export_limit()
        return f"`{limit[0]}` keeps it from the ranks" if limit else None

    def _export_limit(self) -> tuple[str, str] | None:
        """The flag or variable that limits the ranks' environment, and its list."""
        sources = [(str(option), option.value) for option in reversed(self.line.find("export"))]
        variables = ((name, self.variable(name)) for name in EXPORT_VARIABLES)
        sources += [(f"{name}={value}", value) for name, value in variables if value]
        return sources[0] if sources and not passes_all(sources[0][1]) else None

    def unbind(self) -> None:
        for context in self.line.contexts:
            self._set_binding(context, "none")

    def why_bound(self) -> str | None:
        context = self.line.contexts[0]
        asked = self.cpus_per_task(context)
        bindings = [f"`{option}`" for option in self.line.find("cpu-bind")]
        if not (bindings or self.hint(context)):
            bindings = [f"SLURM_CPU_BIND={self.variable('SLURM_CPU_BIND')}"]
        if narrow := [each for each in bindings if re.search("map_|mask_|thread", each)]:
            return f"{narrow[0]} sets the binding"
        if asked:
            cancels = context.find("hint") and not self.hint(context) and "`" in bindings[0]
            ignored = f", and {bindings[0]} cancels --hint" if cancels else ""
            return f"{asked[1]} sets the CPUs of each task{ignored}"
        if options := context.find("cpus-per-gpu"):
            return f"`{options[0]}` sets the CPUs of each task"
        if (allocated := self.variable("SLURM_CPUS_PER_TASK")) not in ("", "1"):
            return (
                f"the srun of {self.launch.launcher} does not inherit "
                f"--cpus-per-task={allocated} from sbatch or salloc"
            )
        if unread := self.variable("SRUN_CPUS_PER_TASK"):
            return (
                f"the srun of {self.launch.launcher} does not read SRUN_CPUS_PER_TASK={unread}, "
                "and gives each task one CPU"
            )
        return "Slurm gives each task one CPU unless --cpus-per-task says otherwise"
