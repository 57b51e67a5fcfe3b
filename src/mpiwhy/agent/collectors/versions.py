"""Asks launchers for their versions, without holding up the sampling."""

import os
import threading
from collections.abc import Mapping

from mpiwhy.libraries import mvapich
from mpiwhy.linux import procfs
from mpiwhy.recording.opening import is_stranger
from mpiwhy.recording.records import Program

PATIENCE_S = 2.0
_MOST_READ, _MOST_KEPT = 1 << 16, 200
_LAUNCHER_NAMES = ("mpiexec", "mpiexec.openmpi", "mpiexec.mpich")


class VersionQueries:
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
        import shutil

        prefix = os.path.dirname(os.path.realpath(library_path))
        for _ in range(3):  # lib, lib/x86_64-linux-gnu, lib/release
            prefix = os.path.dirname(prefix)
            if os.access(path := os.path.join(prefix, "bin", "mpiexec"), os.X_OK):
                self.ask(path)
        for name in _LAUNCHER_NAMES:
            if found := shutil.which(name, path=self._env.get("PATH")):
                self.ask(found, name)

    def _output(self, *argv: str) -> str | None:
        import subprocess

        try:
            answer = subprocess.run(
                argv,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=self._env,
                timeout=PATIENCE_S,
                start_new_session=True,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired):
            return None
        return procfs.text(answer.stdout[:_MOST_READ])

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
