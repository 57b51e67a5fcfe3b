"""One observed run on the launch node. The job starts first; all that is slow to import follows.

The main thread only waits for the job and passes signals on, so no fault or stall of the agent's
thread can reach the job.
"""

from __future__ import annotations

import gc
import os
import threading
import time

from mpiwhy import __version__, debug
from mpiwhy.agent import socket
from mpiwhy.errors import UserError
from mpiwhy.launchers.forwarding import forward
from mpiwhy.probe import LIBRARY, RUN_VARIABLE
from mpiwhy.recording.store import (
    new_directory,
    new_run_id,
    owner_of,
    prepare_home,
    remove_unused_home,
)
from mpiwhy.supervisor.bootstrap_env import write_ticket
from mpiwhy.supervisor.command import Command, original_environment
from mpiwhy.supervisor.options import RunOptions
from mpiwhy.supervisor.output import Output
from mpiwhy.supervisor.preload import loadable_path

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable

    from mpiwhy.agent.agent import Agent
    from mpiwhy.recording.reader import Recording
    from mpiwhy.recording.writer import Writer

AGENT_PATIENCE_S = 30.0
INPUT_PATIENCE_S, INPUT_PAUSE_S = 0.25, 0.025


def _absolute(directory: str) -> str:
    try:
        return os.path.abspath(directory)
    except OSError:  # the working directory was removed
        return os.devnull


def _has_input_waiting() -> bool:
    if os.isatty(0):
        return False
    import fcntl
    import termios

    try:
        return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except OSError:
        return False


class Session:
    def __init__(
        self,
        argv: list[str],
        options: RunOptions,
        meanwhile: Callable[[], None],
        equip: Callable[[Agent], object],
    ) -> None:
        """Starts the command. `meanwhile` is called while it runs, once it has started up, and
        `equip` before the agent's first look."""
        gc.disable()  # until the imports are done: they make many objects and no garbage
        self._meanwhile, self._equip = meanwhile, equip
        self.run_id = new_run_id()
        self.options = options
        self.directory = options.out or new_directory(self.run_id)
        self.has_ended = threading.Event()
        self.stopped: tuple[float, str] | None = None  # when and why
        self.failure: Exception | None = None  # why nothing was observed
        self._stopping = threading.Lock()
        self._examinations = 0
        self._agent: Agent | None = None
        self._writer: Writer | None = None
        self._argv = argv
        self._env = original_environment()
        self._listener = socket.listen(self.run_id)
        self._end: tuple[float, int] | None = None
        self.started = time.clock_gettime(time.CLOCK_BOOTTIME)
        self._place = _absolute(self.directory)
        self._argv_started, env = argv, self._env
        if os.path.basename(argv[0]) != "sbatch":  # its job starts when this run is long over
            needed = {
                "LD_PRELOAD": loadable_path(),
                RUN_VARIABLE: write_ticket(self.run_id, self._place, options.for_the_probe()),
            }
            self._argv_started, env = forward(argv, self._env, needed)
        prepare_home(self.directory)
        self._has_input = _has_input_waiting()
        self._wake = os.eventfd(0, os.EFD_CLOEXEC)
        self._output = Output(options.outputs, os.path.join(self._place, f"{self.run_id}.log"))
        try:
            self._command = Command(self._argv_started, env, self._output)
        except UserError:
            remove_unused_home(self.directory)
            raise
        debug.note(f"the command has started as process {self._command.pid}")
        self._thread = threading.Thread(target=self._record, daemon=True)
        try:
            self._thread.start()
        except RuntimeError as error:  # at the limit of processes
            self.failure = error
            self._listener.close()

    def wait(self) -> int:
        """The command's exit code, or minus the signal that ended it."""
        status = self._command.wait()
        self._end = time.clock_gettime(time.CLOCK_BOOTTIME), status
        with self._stopping:  # a stop that has begun goes to its end
            self.has_ended.set()
        os.eventfd_write(self._wake, 1)
        self._command.release()
        return status

    @property
    def succeeded(self) -> bool:
        is_undisturbed = not self.stopped and not self._command.interrupted_at
        return is_undisturbed and self._end is not None and self._end[1] == 0

    def stop(self, reason: str) -> None:
        from mpiwhy.agent import control_file, stop

        with self._stopping:
            if self._end or self.stopped:
                return
            self.stopped = time.clock_gettime(time.CLOCK_BOOTTIME), reason
            # In a thread, since storage that hangs must not delay the stop.
            order = self.directory, self.run_id, control_file.STOP
            threading.Thread(target=control_file.send, args=order, daemon=True).start()
            stop.stop_command(self._command.pid, self.run_id)

    def ask_for_stacks(self) -> None:
        from mpiwhy.agent import control_file

        if self._agent:
            self._agent.stacks.ask_for_stacks()
        control_file.send(self.directory, self.run_id, control_file.STACKS)

    def ask_for_doubts(self) -> int:
        """Returns the turn that the answers will name."""
        from mpiwhy.agent import control_file

        self._examinations += 1
        if self._agent:
            self._agent.stacks.ask_for_examination(self._examinations)
        control_file.send(self.directory, self.run_id, control_file.EXAMINE)
        return self._examinations

    def in_memory(self) -> dict[str, bytes]:
        """This node's part of the recording, so far."""
        return self._writer.in_memory() if self._writer else {}

    def heartbeat(self) -> dict[str, bytes]:
        return self._writer.heartbeat_in_memory() if self._writer else {}

    def node_files(self) -> list[str]:
        """Only this user's: where others may write, they could add one under this run's name."""
        from mpiwhy.recording.store import files_of_run

        owner = self._writer.owner if self._writer else os.geteuid()
        return [p for p in files_of_run(self.directory, self.run_id) if owner_of(p) == owner]

    def finish(self) -> None:
        """After `wait`: lets the agent and the job's output come to their end."""
        if self._thread.is_alive():
            self._thread.join(AGENT_PATIENCE_S)
        self._output.record(self._writer)

    def recording(self) -> tuple[Recording, str | None]:
        """After `finish`: all that was seen, and the reason if it could not be stored."""
        from mpiwhy.recording.reader import read_files

        if not (writer := self._writer):
            raise UserError("Nothing was observed: the agent did not start.", "Try --debug.")
        loss = f"{self.directory}: {writer.failure.strerror}" if writer.failure else None
        if not loss and not os.path.exists(writer.path):
            loss = f"{self.directory} was removed"
        return read_files(self.node_files(), writer.in_memory()), loss

    def _prepare(self) -> None:
        try:
            self._meanwhile()
        except Exception as error:  # the report will meet it again, and say so
            debug.note_traceback(error)
        finally:
            gc.freeze()
            gc.enable()

    def _let_the_input_through(self) -> None:
        """Hydra dies if a brief job ends between its passing on the input and the input's end. Our
        imports would take its CPU just then. The ranks' records wait on the socket meanwhile."""
        for _ in range(round(INPUT_PATIENCE_S / INPUT_PAUSE_S) if self._has_input else 0):
            was_taken = not _has_input_waiting()
            if self.has_ended.wait(INPUT_PAUSE_S) or was_taken:
                return

    def _record(self) -> None:
        try:
            self._let_the_input_through()
            self._watch_and_write()
        except Exception as error:
            debug.note_traceback(error)
            self.failure = error
            self._listener.close()

    def _watch_and_write(self) -> None:
        from mpiwhy.agent import agent, control_file
        from mpiwhy.launchers import settings
        from mpiwhy.linux import procfs
        from mpiwhy.recording.records import Closed, Run, RunEnd, Stop
        from mpiwhy.recording.writer import Writer

        self._writer = writer = Writer(self.directory, agent.describe_node(self.run_id))
        readable = procfs.readable
        writer.add(
            Run(
                __version__,
                [*map(readable, self._argv)],
                procfs.working_directory(os.getpid()),
                {readable(k): readable(v) for k, v in settings.steering(self._env).items()},
                self.started,
                self._command.pid,
                None if self._argv_started == self._argv else [*map(readable, self._argv_started)],
                {
                    "recording": procfs.file_system(self._place),
                    "probe": procfs.file_system(LIBRARY),
                },
                hang_after_s=self.options.hang_after,
            )
        )
        control_file.send(self.directory, self.run_id, b"")
        try:
            self._agent = watcher = agent.Agent(
                writer,
                self._listener,
                self._env,
                root=self._command.pid,
                command=self._argv,
                takes_stacks=self.options.stacks,
            )
            watcher.table.count_as_own(self._output.pids)
            self._equip(watcher)
            watcher.events.on_readable(self._wake, lambda: watcher.events.forget(self._wake))
            watcher.watch(until=lambda: watcher.settled or self._end is not None)
            threading.Thread(target=self._prepare, daemon=True).start()
            watcher.watch(until=self.has_ended.is_set)
            watcher.finish()
        except Exception as error:
            agent.note_failure(writer, error)
        self._listener.close()
        self.has_ended.wait()
        at, status = self._end or (0.0, 0)
        if self.stopped:
            writer.add(Stop(*self.stopped))
        code, signal = (status, None) if status >= 0 else (None, -status)
        writer.add(RunEnd(at, code, signal, self._command.interrupted_at))
        writer.add(Closed(procfs.now()))
        writer.close()
        if not self.stopped:  # else other nodes have yet to read it
            control_file.remove(self.directory, self.run_id)
