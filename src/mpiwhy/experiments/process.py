"""The process of one run, and the file that takes its output."""

import errno
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from mpiwhy.errors import UserError
from mpiwhy.experiments.job_input import JobInput
from mpiwhy.linux import procfs
from mpiwhy.recording.secrets import Secrets
from mpiwhy.recording.store import open_directory

GRACE_S = 10.0
POLL_S = 0.5
BLOCK = 1 << 20
# In these words the watchdog tells of a suspected hang that it does not stop.
_LEFT_RUNNING = (b"left running", b"cannot tell whether the job hangs")
_OVERLAP = max(map(len, _LEFT_RUNNING))


class RunLog:
    def __init__(self, path: Path) -> None:
        """Makes it anew, through no link that another user planted."""
        self.path = path
        self._searched = 0
        self._directory = open_directory(str(path.parent))
        try:
            self.descriptor = self._create(path.name)
        except OSError:
            os.close(self._directory)
            raise

    def _create(self, name: str) -> int:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self._directory)
        return os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._directory)

    def _blocks(self, at: int = 0) -> Iterator[bytes]:
        """Whole lines, as far as it is written now. The job's own offset stays where it is."""
        end = os.fstat(self.descriptor).st_size
        while at < end and (block := os.pread(self.descriptor, BLOCK, at)):
            if at + len(block) < end:
                block = block[: block.rfind(b"\n") + 1] or block
            yield block
            at += len(block)

    def tells_of_a_hang(self) -> bool:
        """In what was added since the last call."""
        self._searched, is_told = max(0, self._searched - _OVERLAP), False
        for block in self._blocks(self._searched):
            self._searched += len(block)
            is_told |= any(words in block for words in _LEFT_RUNNING)
        return is_told

    def _mask(self, secrets: Secrets) -> None:
        if all(secrets.in_output(block) == block for block in self._blocks()):
            return
        # The old file loses its name first, so a full disk costs output and leaves no credential.
        with suppress(OSError), open(self._create(self.path.name), "wb") as file:
            file.writelines(map(secrets.in_output, self._blocks()))

    def close(self, secrets: Secrets) -> None:
        """After the run, so that masking takes no time from it. `set -x` and make echo tokens."""
        try:
            self._mask(secrets)
        finally:
            os.close(self.descriptor)
            os.close(self._directory)


@contextmanager
def endings_as_interrupts() -> Iterator[None]:
    """The run is outside our process group, so it would outlive us."""
    endings = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    fatal = [number for number in endings if signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """The launcher gets one signal and time to clean up. A second Ctrl-C cuts that short."""
    handles = []  # unlike a pid, a handle cannot come to mean another process
    for pid in procfs.descendants(process.pid):
        with suppress(OSError):
            handles.append(os.pidfd_open(pid))
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
    try:
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_S)
    finally:
        for handle in handles:
            with suppress(OSError):
                signal.pidfd_send_signal(handle, signal.SIGKILL)
            os.close(handle)
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            process.wait(GRACE_S)  # for the report
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _spawn(
    argv: Sequence[str], env: Mapping[str, str], log: RunLog, job_input: JobInput
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            argv,
            env=env,
            stdin=job_input.stdin,
            stdout=log.descriptor,
            stderr=log.descriptor,
            pass_fds=job_input.other_descriptors,
            start_new_session=True,
        )
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    script = ["/bin/sh", "-c", 'exec "$0" "$@"', *argv]  # it has no #! line
    return _spawn(script, env, log, job_input)


class RunProcess:
    """Starts the command. Its `with` block leaves neither a process nor a credential behind."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], output: Path, job_input: JobInput
    ) -> None:
        self._input, self._secrets = job_input, Secrets(env)
        self._secrets.in_words(list(argv))  # so that it knows them wherever the job prints them
        job_input.rewind()
        try:
            self.log = RunLog(output)
            self.started = time.monotonic()
            self.process = _spawn(argv, env, self.log, job_input)
        except OSError as error:
            step = "Check that there is room, or name another directory with --out DIR."
            raise UserError(f"Could not start a run: {error}.", step) from error
        # `wait` with a time limit polls, and would round the time up by as much as 50 ms.
        self._waiter = threading.Thread(target=self.process.wait, daemon=True)

    def __enter__(self) -> Self:
        self._waiter.start()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self.process.returncode is None:
                _stop(self.process)
        finally:
            self.log.close(self._secrets)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def ends_by(self, seconds: float) -> bool:
        """Waits until so long after its start."""
        while self._waiter.is_alive() and (left_s := seconds - self.seconds) > 0:
            self._waiter.join(min(left_s, POLL_S))
            self._input.check()
        return self.process.returncode is not None
