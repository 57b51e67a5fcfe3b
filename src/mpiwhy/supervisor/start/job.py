"""The user's command under the probe, from its start to its end.

The main thread only waits for it and passes signals on, so no fault or stall of the thread that
observes can reach the job.
"""

from __future__ import annotations

import gc
import os
import threading
import time

from mpiwhy import debug
from mpiwhy.agent import socket
from mpiwhy.errors import UserError
from mpiwhy.launchers.forwarding import forward
from mpiwhy.probe import RUN_VARIABLE
from mpiwhy.recording import store
from mpiwhy.supervisor.start.command import Command, original_environment
from mpiwhy.supervisor.start.options import FOLD, RunOptions
from mpiwhy.supervisor.start.preload import bootstrap_value, loadable_path
from mpiwhy.supervisor.start.streams import Streams, has_input_waiting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

AGENT_PATIENCE_S = 30.0
INPUT_PATIENCE_S, INPUT_PAUSE_S = 0.25, 0.025


def _absolute(directory: str) -> str:
    try:
        return os.path.abspath(directory)
    except OSError:  # the working directory was removed
        return os.devnull


class Job:
    def __init__(self, argv: list[str], options: RunOptions) -> None:
        """Starts the command."""
        gc.disable()  # until the imports are done: they make many objects and no garbage
        self.argv, self.options = argv, options
        self.run_id = store.new_run_id()
        self.directory = options.out or store.new_directory(self.run_id)
        self.absolute_directory = _absolute(self.directory)
        self.env = original_environment()
        self.listener = socket.listen(self.run_id)
        self.started = time.clock_gettime(time.CLOCK_BOOTTIME)
        self.end: tuple[float, int] | None = None  # when, and with which status
        self.has_ended = threading.Event()
        self.end_event = os.eventfd(0, os.EFD_CLOEXEC)  # the same, for a thread that polls
        self.stopped: tuple[float, str] | None = None  # when and why
        self.stop_lock = threading.Lock()
        self.failure: Exception | None = None  # why nothing was observed
        self._observer: threading.Thread | None = None

        run = bootstrap_value(self.run_id, self.absolute_directory, options.for_the_probe())
        needed = {"LD_PRELOAD": loadable_path(), RUN_VARIABLE: run}
        self.argv_started, env = forward(argv, self.env, needed)
        store.prepare_home(self.directory)
        self._has_input = has_input_waiting()
        modes, full_log = options.outputs or (), f"{self.absolute_directory}/{self.run_id}.log"
        self.streams = Streams(bool(modes), full_log if FOLD in modes else None)
        try:
            self.command = Command(self.argv_started, env, self.streams.connect)
        except UserError:
            store.remove_unused_home(self.directory)
            raise
        debug.note(f"the command has started as process {self.command.pid}")

    def observe(self, record: Callable[[], None]) -> None:
        """Calls `record` in a thread of its own. If that fails, the job runs on unobserved."""
        observer = threading.Thread(target=self._observe, args=(record,), daemon=True)
        try:
            observer.start()
            self._observer = observer
        except RuntimeError as error:  # at the limit of processes
            self._give_up(error)

    def _observe(self, record: Callable[[], None]) -> None:
        try:
            self._let_the_input_through()
            record()
        except Exception as error:
            debug.note_traceback(error)
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self.failure = error
        self.listener.close()

    def _let_the_input_through(self) -> None:
        """Hydra dies if a brief job ends between its passing on the input and the input's end. Our
        imports would take its CPU just then. The ranks' records wait on the socket meanwhile."""
        for _ in range(round(INPUT_PATIENCE_S / INPUT_PAUSE_S) if self._has_input else 0):
            was_taken = not has_input_waiting()
            if self.has_ended.wait(INPUT_PAUSE_S) or was_taken:
                return

    def wait(self) -> int:
        """The command's exit code, or minus the signal that ended it."""
        status = self.command.wait()
        self.end = time.clock_gettime(time.CLOCK_BOOTTIME), status
        with self.stop_lock:  # a stop that has begun goes to its end
            self.has_ended.set()
        os.eventfd_write(self.end_event, 1)
        self.command.release()
        return status

    @property
    def succeeded(self) -> bool:
        is_undisturbed = not self.stopped and not self.command.interrupted_at
        return is_undisturbed and self.end is not None and self.end[1] == 0

    def finish(self) -> None:
        """After `wait`: lets the observer and the job's output come to their end."""
        if self._observer:
            self._observer.join(AGENT_PATIENCE_S)
        if self.streams.relay:
            self.streams.relay.finish()
