"""Turns remedies into one whole command: the user's own, changed as little as will do."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from mpiwhy import wording
from mpiwhy.runtimes import libraries, mvapich, pools, programs, wrappers
from mpiwhy.runtimes.hydra import Hydra
from mpiwhy.runtimes.intel import Intel
from mpiwhy.runtimes.launch import Launch, Remedy
from mpiwhy.runtimes.launcher import Launcher
from mpiwhy.runtimes.openmpi import OpenMpi
from mpiwhy.runtimes.slurm import Srun

_LAUNCHERS: dict[str, type[Launcher]] = {
    "openmpi": OpenMpi,
    "mpich": Hydra,
    "intel": Intel,
    "srun": Srun,
}
_KOKKOS_FLAG = re.compile(r"(--(?:kokkos-)?(?:num-)?threads=)\d+")


def launcher_of(launch: Launch) -> Launcher:
    if mvapich.is_started_by_hydra(launch):
        return Hydra(launch)
    return _LAUNCHERS.get(launch.launcher.name if launch.launcher else "", Launcher)(launch)


@dataclass
class Draft:
    """The new command. While anything is `left_to_user`, it is not the whole cure."""

    argv: list[str]
    caller_settings: Mapping[str, str]
    env: dict[str, str | None] = field(default_factory=dict)
    left_to_user: list[str] = field(default_factory=list)
    dropped: str = ""  # a wrapper that confined the launcher
    remedies: list[tuple[Launch, Remedy]] = field(default_factory=list)

    def _substitute(self, pattern: str, replacement: str) -> bool:
        """Edits the text of a `sh -c`."""
        for at in range(1, len(self.argv)):
            if re.fullmatch(r"-[a-z]*c", self.argv[at - 1]):
                edited, done = re.subn(pattern, lambda _: replacement, self.argv[at])
                if done:
                    self.argv[at] = edited
                    return True
        return False

    def _assign(self, launcher: Launcher, name: str, value: str | None) -> None:
        old = launcher.launch.settings.get(name)
        assignment = "" if value is None else wording.shell_line([], {name: value})
        if any(word.startswith(name + "=") and " " not in word for word in self.argv):  # env A=1
            new = [] if value is None else [f"{name}={value}"]
            self.argv = [
                w for word in self.argv for w in (new if word.startswith(name + "=") else [word])
            ]
            if value is not None or name not in self.caller_settings:
                return
        elif old is not None and old != self.caller_settings.get(name):
            pattern = rf"\b{name}=(['\"]?){re.escape(old)}\1(?![\w,])"
            if self._substitute(pattern, assignment or f"{name}="):
                return
            wrapper = None if name.startswith("SLURM_") else launcher.wrapper
            in_script = wrapper or launcher.launch.place is None
            if in_script and not launcher_of(launcher.launch).exports(name):
                done = assignment and any(assignment in word for word in self.argv)
                change = f"change it to {assignment}" if assignment else "remove it"
                self.left_to_user += (
                    [] if done else [f"where {wrapper or 'a script'} sets {name}={old}, {change}"]
                )
                return
        if value is not None or name in self.caller_settings:
            self.env.setdefault(name, value)

    def _replace_hidden_line(self, old: Sequence[str], new: Sequence[str]) -> None:
        same_end = 0
        while same_end < min(len(old), len(new)) - 1 and old[-1 - same_end] == new[-1 - same_end]:
            same_end += 1
        # Launchers change their own name on the way, so the text's is kept.
        start = int(old[0] == new[0])
        before, after = old[start : len(old) - same_end], new[start : len(new) - same_end]
        pattern = r"(?<!\S)" + r"\s+".join(map(re.escape, before)) + r"(?!\S)"
        if not (before and self._substitute(pattern, wording.shell_line(after))) and not (
            after and any(wording.shell_line(after) in word for word in self.argv)
        ):
            line = wording.shell_line(new)
            self.left_to_user.append(f"change the launch line to `{line}`")

    def take(self, launcher: Launcher) -> None:
        """Adopts the edits made to one launch."""
        launch, words = launcher.launch, launcher.line.words()
        if launch.place is not None:
            self.argv[len(self.argv) - len(launch.words) :] = words
        elif launch.words and words != launch.words:
            self._replace_hidden_line(launch.words, words)
        for name, value in launcher.variables.items():
            self._assign(launcher, name, value)
        self.left_to_user = list(dict.fromkeys(self.left_to_user + launcher.left_to_user))

    def drop_pinning_wrapper(self) -> None:
        start = next((at for at, word in enumerate(self.argv) if programs.is_launcher(word)), 0)
        if span := wrappers.find_pinning(self.argv[:start]):
            self.dropped = " ".join(self.argv[span])
            del self.argv[span]
        self._substitute(r"\btaskset\s+(-\S+\s+)?[\w,-]+\s+(?=\S*(mpirun|mpiexec|srun))", "")


def _size_pool(launcher: Launcher, pool: pools.Pool, threads: int) -> None:
    if pool == pools.MPI:
        switches = [name for name in pools.PROGRESS_THREAD_SWITCHES if launcher.setting(name)]
        launcher.set_variables(dict.fromkeys(switches, "0"))
        if switches:
            return
    if not pool.sized_by:
        each = wording.count(threads, "busy thread")
        launcher.left_to_user.append(f"have {pool.name} keep to {each} in each rank")
        return
    flagged = False
    for context in launcher.line.contexts if pool == pools.KOKKOS or pool in pools.OPENMP else ():
        for at, word in enumerate(context.program):  # Kokkos' own flag beats every variable
            if (flag := _KOKKOS_FLAG.fullmatch(word)) and (
                pool == pools.KOKKOS or "kokkos" in word
            ):
                context.program[at], flagged = f"{flag[1]}{threads}", True
    if pool in pools.OPENMP and launcher.setting("KOKKOS_NUM_THREADS"):
        launcher.set_variable("KOKKOS_NUM_THREADS", str(threads))
    if pool == pools.MKL:  # the program's own OpenMP regions use the same threads
        launcher.set_variable("OMP_NUM_THREADS", str(threads))
    if not flagged:
        launcher.set_variable(pool.sized_by[0], str(threads))


def _run_through_mpi4py(launcher: Launcher) -> None:
    done = False
    for context in launcher.line.contexts:
        words = context.program
        at = next((at + 1 for at, word in enumerate(words) if programs.is_python(word)), None)
        if at and "mpi4py" not in words:
            while words[at : at + 1] and re.fullmatch(r"-[bBEIOPsSuv]+|-[WX].*", words[at]):
                at += 1 + (words[at] in ("-W", "-X"))
            words[at:at], done = ["-m", "mpi4py"], True
    if not done:
        launcher.left_to_user.append("start the program with `python -m mpi4py`")


def _apply(launcher: Launcher, remedy: Remedy) -> None:
    if remedy.moves_ranks:
        for context in launcher.line.contexts:
            if span := wrappers.find_pinning(context.program):
                del context.program[span]
    if remedy.cores_per_rank:
        launcher.bind(remedy.cores_per_rank)
    elif remedy.numa_node_each:
        launcher.bind_to_numa()
    elif remedy.unbind and launcher.launch.launcher:
        launcher.unbind()
    if remedy.moves_ranks:
        launch = launcher.launch
        launcher.set_variables(mvapich.without_pinning(launch.library, launch.settings))
    if remedy.unpin_openmp:
        for name in pools.openmp_binding(launcher.launch.settings):
            launcher.set_variable(name, {"OMP_PROC_BIND": "false"}.get(name))
    for pool, threads in remedy.threads.items():
        _size_pool(launcher, pool, threads)
    launcher.set_variables(remedy.variables)
    if remedy.end_job_with_a_rank:
        launcher.end_job_with_a_rank()
    if remedy.abort_on_exception:
        _run_through_mpi4py(launcher)
    if remedy.rest_idle_threads:
        launcher.set_variable("OMP_WAIT_POLICY", "passive")
    if remedy.sleep_ns:
        launcher.set_variables(libraries.sleep_switch(launcher.launch.library, remedy.sleep_ns))
    if remedy.yield_when_idle:
        launcher.set_variables(libraries.yield_switch(launcher.launch.library))


def spell(
    command: Sequence[str],
    caller_settings: Mapping[str, str],
    remedies: Sequence[tuple[Launch, Remedy]],
) -> Draft:
    """Where two launches want different values for a variable, the first has its way."""
    draft = Draft(list(command), caller_settings, remedies=list(remedies))
    for launch, remedy in remedies:
        launcher = launcher_of(launch)
        _apply(launcher, remedy)
        draft.take(launcher)
        if remedy.moves_ranks:
            draft.drop_pinning_wrapper()
    return draft


def spell_as_variables(
    command: Sequence[str],
    caller_settings: Mapping[str, str],
    remedies: Sequence[tuple[Launch, Remedy]],
) -> dict[str, str | None] | None:
    """For the command as it stands; None where something in it would override them."""
    out_of_reach = [(replace(launch, place=None), remedy) for launch, remedy in remedies]
    draft = spell(command, caller_settings, out_of_reach)
    is_whole = draft.env and draft.argv == list(command) and not draft.left_to_user
    return draft.env if is_whole else None
