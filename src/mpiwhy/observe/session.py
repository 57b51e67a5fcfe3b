"""One observed run on the launch node. The job starts first; all that is slow to import follows.

The main thread only waits for the job and passes signals on, so no fault or stall of the agent's
thread can reach the job.
"""

from __future__ import annotations

import gc
import os
import threading
import time

from mpiwhy import __version__
from mpiwhy.errors import UserError
from mpiwhy.observe import doorway
from mpiwhy.observe.command import Command, original_environment
from mpiwhy.observe.output import Output
from mpiwhy.observe.preload import loadable_path
from mpiwhy.observe.ticket import write_ticket
from mpiwhy.probe import LIBRARY, RUN_VARIABLE
from mpiwhy.recording.location import new_directory, new_run_id
from mpiwhy.runtimes.forwarding import forward

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable

    from mpiwhy.recording.reader import Recording
    from mpiwhy.recording.writer import Writer

AGENT_PATIENCE_S = 30.0


def _absolute(directory: str) -> str:
    try:
        return os.path.abspath(directory)
    except OSError:  # the working directory was removed
        return os.devnull


class Session:
    def __init__(
        self,
        argv: list[str],
        directory: str | None,
        variables: dict[str, str],
        meanwhile: Callable[[], None],
        outputs: list[str] | None = None,
    ) -> None:
        """Starts the command. `meanwhile` is called while it runs, once it has started up."""
        gc.disable()  # until the imports are done: they make many objects and no garbage
        self._meanwhile = meanwhile
        self._run_id = new_run_id()
        self.directory = directory or new_directory(self._run_id)
        self._writer: Writer | None = None
        self._argv = argv
        self._env = {**original_environment(), **variables}
        self._listener = doorway.open_doorway(self._run_id)
        self._end: tuple[float, int] | None = None
        self._started = time.clock_gettime(time.CLOCK_BOOTTIME)
        self._place = _absolute(self.directory)
        self._argv_started, env = argv, self._env
        if os.path.basename(argv[0]) != "sbatch":  # its job starts when this run is long over
            needed = {
                "LD_PRELOAD": loadable_path(),
                RUN_VARIABLE: write_ticket(self._run_id, self._place),
            }
            self._argv_started, env = forward(argv, self._env, needed)
        self._output = Output(outputs, os.path.join(self._place, f"{self._run_id}.log"))
        self._command = Command(self._argv_started, env, self._output)
        self._wake = os.eventfd(0, os.EFD_CLOEXEC)
        self._thread = threading.Thread(target=self._record, daemon=True)
        try:
            self._thread.start()
        except RuntimeError:  # at the limit of processes
            self._listener.close()

    def wait(self) -> int:
        """The command's exit code, or minus the signal that ended it."""
        status = self._command.wait()
        self._end = time.clock_gettime(time.CLOCK_BOOTTIME), status
        os.eventfd_write(self._wake, 1)
        self._command.release()
        return status

    def recording(self) -> tuple[Recording, str | None]:
        """After `wait`: all that was seen, and the reason if it could not be stored."""
        if self._thread.is_alive():
            self._thread.join(AGENT_PATIENCE_S)
        self._output.record(self._writer)
        from mpiwhy.recording.directories import read_run

        if not (writer := self._writer):
            raise UserError("Nothing was observed: the agent did not start.", "Check `ulimit -u`.")
        try:
            os.utime(self.directory)  # makes NFS look again for the files of other nodes
        except OSError:
            pass
        loss = f"{self.directory}: {writer.failure.strerror}" if writer.failure else None
        if not loss and not os.path.exists(writer.path):
            loss = f"{self.directory} was removed"
        return read_run(self.directory, self._run_id, {writer.path: writer.contents()}), loss

    def _prepare(self) -> None:
        try:
            self._meanwhile()
        finally:
            gc.freeze()
            gc.enable()

    def _record(self) -> None:
        from mpiwhy.observe import agent, procfs, storage
        from mpiwhy.recording.records import Closed, Run, RunEnd
        from mpiwhy.recording.writer import Writer
        from mpiwhy.runtimes import settings

        self._writer = writer = Writer(self.directory, agent.describe_node(self._run_id))
        readable = procfs.readable
        writer.add(
            Run(
                __version__,
                [*map(readable, self._argv)],
                procfs.working_directory(os.getpid()),
                {readable(k): readable(v) for k, v in settings.steering(self._env).items()},
                self._started,
                self._command.pid,
                None if self._argv_started == self._argv else [*map(readable, self._argv_started)],
                {
                    "recording": storage.file_system(self._place),
                    "probe": storage.file_system(LIBRARY),
                },
            )
        )
        try:
            watcher = agent.Agent(writer, self._listener, self._env, self._command.pid)
            watcher.census.count_as_own(self._output.pids)
            watcher.events.on_readable(self._wake, lambda: watcher.events.forget(self._wake))
            watcher.watch(until=lambda: watcher.settled or self._end is not None)
            threading.Thread(target=self._prepare, daemon=True).start()
            watcher.watch(until=lambda: self._end is not None)
            watcher.census.ask_about_unseen_launcher(self._argv)
            watcher.finish()
        except Exception as error:
            agent.note_failure(writer, error)
        self._listener.close()
        while not self._end:
            os.eventfd_read(self._wake)
        at, status = self._end
        writer.add(RunEnd(at, status, None) if status >= 0 else RunEnd(at, None, -status))
        writer.add(Closed(procfs.now()))
        writer.close()
