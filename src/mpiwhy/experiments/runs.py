"""One run of a command, observed or bare, in a process of its own."""

import errno
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from mpiwhy import wording
from mpiwhy.errors import UserError
from mpiwhy.observe import procfs
from mpiwhy.observe.command import original_environment
from mpiwhy.observe.stopping import stop_command
from mpiwhy.recording.location import new_directory, new_run_id
from mpiwhy.recording.opening import refuse_planted_links
from mpiwhy.report.result import Result

GRACE_S = 10.0
_NOT_STARTED = (2, 125, 126, 127)
_TAIL_BYTES = 4096


@dataclass(frozen=True)
class Outcome:
    result: Result | None  # None if mpiwhy itself was killed, or could not report
    output: Path  # the job's stdout and stderr, then the run's own report
    stopped: str | None = None  # why the job was not left to end

    @property
    def failure(self) -> str | None:
        """What went wrong, worded to follow "the run"; None for a success."""
        if self.stopped:
            return self.stopped
        if self.result is None:
            return "left no result"
        if self.result.signal is not None:
            return f"was killed by signal {self.result.signal}"
        if self.result.exit_code != 0:
            return f"failed with exit status {self.result.exit_code}"
        return None


@dataclass(frozen=True)
class Timing:
    seconds: float
    status: int | None  # the exit code or minus the signal; None if it was stopped


def make_directory(verb: str, named: str | None = None) -> Path:
    """For the runs of one experiment. The default's name keeps it from being the latest run."""
    stamped = Path(new_directory(new_run_id()))
    directory = Path(named) if named else stamped.with_name(f"{verb}-{stamped.name}")
    if any(directory.glob("*.log")):
        raise UserError(
            f"{directory} holds logs that could be replaced.", "Name a new or an empty one."
        )
    try:
        refuse_planted_links(str(directory))
        directory.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        step = "Name a directory that you may write to with --out DIR."
        raise UserError(f"Could not make {directory}: {error.strerror}.", step) from error
    return directory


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


def _refusal(output: Path) -> UserError:
    with output.open("rb") as file:
        said = file.read(_TAIL_BYTES).decode(errors="replace").removeprefix("mpiwhy: ")
    problem, _, step = said.partition("\n")
    return UserError(problem, " ".join(step.split()) or f"See {output}.")


def _read_result(path: Path) -> Result | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Result)
    except (OSError, msgspec.DecodeError):
        return None


def _start(
    argv: Sequence[str], variables: Mapping[str, str | None] | None, output: Path
) -> subprocess.Popen[bytes]:
    env = {**original_environment(), **(variables or {})}
    try:
        with output.open("wb") as file:
            return subprocess.Popen(
                argv,
                env={name: value for name, value in env.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # a script with no #! line
            return _start(["/bin/sh", "-c", 'exec "$0" "$@"', *argv], variables, output)
        step = "Check that there is room, or name another directory with --out DIR."
        raise UserError(f"Could not start a run: {error}.", step) from error


def bare_run(
    argv: Sequence[str], output: Path, variables: Mapping[str, str | None], limit_s: float
) -> Timing:
    """With no probe and no agent. Variables and signals are as for `observed_run`."""
    with endings_as_interrupts():
        started = time.monotonic()
        process = _start(argv, variables, output)
        # `wait` with a time limit polls, and would round the time up by as much as 50 ms.
        waiter = threading.Thread(target=process.wait, daemon=True)
        try:
            waiter.start()
            waiter.join(limit_s)
            return Timing(time.monotonic() - started, process.returncode)
        finally:
            if process.returncode is None:
                try:
                    stop_command(process.pid, new_run_id())  # no process bears this run's mark
                finally:
                    _stop(process)


def observed_run(
    argv: Sequence[str],
    recording: Path,
    variables: Mapping[str, str | None] | None = None,
    limit_s: float | None = None,
    options: Sequence[str] = (),
) -> Outcome:
    """Writes the directory `recording`, and `.log` and `.json` files beside it.

    A variable that is None is unset. A command that cannot be started is a UserError. Ctrl-C,
    SIGTERM and SIGHUP stop the job, and then raise KeyboardInterrupt. For the main thread only.
    """
    output, json_path = Path(f"{recording}.log"), Path(f"{recording}.json")
    # -P: a user's `signal.py` in the working directory must not replace Python's.
    command = [sys.executable, "-P", "-m", "mpiwhy", "run", "--no-config", "--no-annotations"]
    command += [f"--json={json_path}", f"--out={recording}", "--stop-on-hang", *options]
    command += [*([f"--timeout={limit_s}"] if limit_s else []), "--", *argv]
    with endings_as_interrupts():
        with suppress(OSError):
            json_path.unlink()
        process = _start(command, variables, output)
        try:
            process.wait()
        finally:
            if process.poll() is None:
                _stop(process)
    result = _read_result(json_path)
    if result is None and not recording.exists() and process.returncode in _NOT_STARTED:
        raise _refusal(output)
    stops = {
        "hang": "hung, and was stopped",
        "timeout": f"was stopped at the time limit of {wording.duration(limit_s or 0)}",
    }
    return Outcome(result, output, stops.get(result.stopped or "") if result else None)
