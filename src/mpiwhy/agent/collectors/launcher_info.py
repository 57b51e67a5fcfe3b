"""The launchers' versions, and the files that steer them: host files and parameter files."""

import os
import stat
import threading
from collections.abc import Container, Mapping

from mpiwhy.agent.collectors.base import Collector, Context
from mpiwhy.agent.probe_memory import Description
from mpiwhy.agent.tracked_process import TrackedProcess
from mpiwhy.launchers import programs
from mpiwhy.launchers.cmdline import LaunchLine
from mpiwhy.launchers.files import sources
from mpiwhy.launchers.hydra.launcher import Hydra
from mpiwhy.launchers.identity import identify
from mpiwhy.launchers.openmpi import parameter_file
from mpiwhy.launchers.openmpi.launch_agent import parameter_files
from mpiwhy.launchers.openmpi.launcher import OpenMpi
from mpiwhy.libraries import mvapich
from mpiwhy.linux import procfs, tools
from mpiwhy.recording.opening import is_stranger
from mpiwhy.recording.records import Ancestor, Program, Sample, TextFile

MAX_BYTES = 1 << 20  # of a file
PATIENCE_S = 2.0
_MOST_READ, _MOST_KEPT = 1 << 16, 200  # characters of a version
_LAUNCHER_NAMES = ("mpiexec", "mpiexec.openmpi", "mpiexec.mpich")


def read_text(path: str) -> str | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    # Reading a pipe would rob the launcher.
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
        return None
    return procfs.read_text(path)


def _named_by(launcher: Ancestor, home: str) -> list[tuple[str, str]]:
    """Each file's role and name. A `-f` among the program's own arguments names none."""
    if programs.is_srun(launcher.executable) or not launcher.argv:
        return []
    is_hydra = programs.is_hydra(launcher.executable, None)
    line = LaunchLine(programs.as_typed(launcher.argv), (Hydra if is_hydra else OpenMpi).grammar)
    options = (option for context in line.contexts for option in context.options)
    found = [named for option in options for named in sources.named_on_line(option.words)]
    unasked = [] if is_hydra else parameter_files(launcher.executable, home)
    return found + [(sources.PARAMETERS, path) for path in unasked]


def _stored(role: str, text: str) -> str:
    """A parameter file keeps its flaws, since Open MPI runs on with them."""
    if role == sources.PARAMETERS:
        return parameter_file.without_comments(text).rstrip(" \t\n")
    return sources.without_comments(text)


def files_of(
    launcher: Ancestor, home: str, fallback_cwd: str, known: Container[str] = ()
) -> list[TextFile]:
    cwd = procfs.working_directory(launcher.id[0]) or fallback_cwd
    return [
        TextFile(role, name, text)
        for role, name in _named_by(launcher, home)
        if name not in known and (text := _stored(role, read_text(os.path.join(cwd, name)) or ""))
    ]


class VersionQueries:
    """Asks launchers for their versions, without holding up the sampling."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = dict(env)
        self._threads: dict[str, threading.Thread] = {}
        self._answers: list[Program] = []
        self._has_met_a_stranger = False

    def meet(self, pid: int) -> None:
        """Another user's process must not choose what root runs, so it ends the asking."""
        self._has_met_a_stranger |= is_stranger(procfs.owner(pid))

    def ask(self, path: str, command: str = "") -> None:
        key = f"{path}\0{command}"
        if key not in self._threads and not self._has_met_a_stranger:
            thread = threading.Thread(target=self._run, args=(path, command or path), daemon=True)
            self._threads[key] = thread

    def ask_near(self, library_path: str) -> None:
        """Every launcher that might belong to this library."""
        prefix = os.path.dirname(os.path.realpath(library_path))
        for _ in range(3):  # lib, lib/x86_64-linux-gnu, lib/release
            prefix = os.path.dirname(prefix)
            if os.access(path := os.path.join(prefix, "bin", "mpiexec"), os.X_OK):
                self.ask(path)
        for name in _LAUNCHER_NAMES:
            if found := tools.find(name, self._env.get("PATH")):
                self.ask(found, name)

    def _output(self, *argv: str) -> str | None:
        text = tools.output_of(argv, self._env, PATIENCE_S)
        return text and text[:_MOST_READ]

    def _run(self, path: str, command: str) -> None:
        if (text := self._output(path, "--version")) is None:
            return
        folder = os.path.dirname(os.path.realpath(path))
        if mvapich.may_be_its_hydra(text, folder):
            told = self._output(os.path.join(folder, "mpichversion"))
            text = mvapich.version_line(text, told or "") + text
        self._answers.append(Program(path, command, text[:_MOST_KEPT]))

    def collect(self, wait: bool = False) -> list[Program]:
        """Starts the queries that were asked for, and returns the answers that have come."""
        for thread in self._threads.values():
            if thread.ident is None:
                thread.start()
        for thread in self._threads.values() if wait else ():
            thread.join()
        return [self._answers.pop() for _ in range(len(self._answers))]


class LauncherInfoCollector(Collector):
    what = "the launcher's version and files"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._versions = VersionQueries(context.env)
        self._files: set[str] = set()
        self._has_settled = False

    def on_arrival(self, description: Description, ancestors: list[Ancestor]) -> None:
        self._versions.meet(description.lineage[0].stat.pid)
        for launcher in (each for each in ancestors if programs.is_launcher(each.executable)):
            self._versions.meet(launcher.id[0])
            if programs.tells_version(launcher.executable):
                self._versions.ask(launcher.executable)
            self._add_files(launcher)

    def on_settled(self) -> None:
        self._has_settled = True
        self._add_versions()

    def on_read(self, process: TrackedProcess, at: float) -> None:
        """A rank that is alone in its world may have been started by another MPI's launcher."""
        if process.status.world_size == 1 and process.status.library_path:
            identity = identify(process.info.settings, self.context.env)
            if identity and identity.size != 1 and identity.launcher != "srun":
                self._versions.ask_near(process.status.library_path)

    def on_last_read(self, process: TrackedProcess, at: float) -> None:
        self.on_read(process, at)

    def on_sample(self, sample: Sample) -> None:
        if self._has_settled:
            self._add_versions()

    def finish(self) -> None:
        if not self.table.count:
            self._ask_about_unseen_launcher(list(self.context.command))
        self._add_versions(wait=True)

    def _ask_about_unseen_launcher(self, command: list[str]) -> None:
        """A launcher that refuses its line is gone before the agent is up."""
        start = programs.find_launcher(command) if command else None
        if start is not None and (path := tools.find(command[start], self.context.env.get("PATH"))):
            self._versions.ask(path)
            self._add_files(Ancestor((0, 0.0), None, os.path.realpath(path), command[start:], ""))

    def _add_files(self, launcher: Ancestor) -> None:
        home, cwd = self.context.env.get("HOME", ""), procfs.working_directory(os.getpid())
        for file in files_of(launcher, home, cwd, self._files):
            if file.name not in self._files:  # a line can name it twice
                self._files.add(file.name)
                self.recorder.add(file)

    def _add_versions(self, wait: bool = False) -> None:
        for program in self._versions.collect(wait):
            self.recorder.add(program)
