"""One run of a command, observed or bare, in a process of its own."""

import errno
import math
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import msgspec

from mpiwhy import wording
from mpiwhy.entry import own_command
from mpiwhy.errors import UserError
from mpiwhy.experiments.job_input import JobInput
from mpiwhy.experiments.run_log import RunLog
from mpiwhy.linux import procfs
from mpiwhy.recording.location import new_run_id
from mpiwhy.recording.opening import remove_from
from mpiwhy.recording.secrets import Secrets
from mpiwhy.results.run import Result, failed_launches
from mpiwhy.supervisor.command import original_environment
from mpiwhy.supervisor.options import RunOptions
from mpiwhy.supervisor.stopping import stop_command

GRACE_S = 10.0
OVERTIME_S = 120.0  # past a limit, for mpiwhy to stop the job and report
LOOK_EVERY_S = 0.5
_NOT_STARTED = (2, 125, 126, 127)
_TAIL_BYTES = 4096


def failure_inside(result: Result) -> str | None:
    """A script can exit with 0 around a launch that failed."""
    failures = [result.jobs[number].failure for number in failed_launches(result)]
    return f"had a launch in which {failures[0]}" if failures else None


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
        return self.result.failure or failure_inside(self.result)


@dataclass(frozen=True)
class Timing:
    seconds: float
    status: int | None  # the exit code or minus the signal; None if it was stopped


@dataclass(frozen=True)
class Terms:
    """What all runs of an experiment have in common."""

    job_input: JobInput = field(default_factory=JobInput)
    hang_after_s: float | None = None
    say: Callable[[str], None] = lambda _: None


WITHOUT_INPUT = Terms()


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


def environment_with(variables: Mapping[str, str | None] | None) -> dict[str, str]:
    env = {**original_environment(), **(variables or {})}
    return {name: value for name, value in env.items() if value is not None}


class _Run:
    """Starts the command. Its `with` block leaves neither a process nor a credential behind."""

    def __init__(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str | None] | None,
        output: Path,
        job_input: JobInput,
    ) -> None:
        env = environment_with(variables)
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
            self._waiter.join(min(left_s, LOOK_EVERY_S))
            self._input.check()
        return self.process.returncode is not None


def bare_run(
    argv: Sequence[str],
    output: Path,
    variables: Mapping[str, str | None],
    limit_s: float,
    terms: Terms = WITHOUT_INPUT,
) -> Timing:
    """With no probe and no agent. Variables and signals are as for `observed_run`."""
    with endings_as_interrupts(), _Run(argv, variables, output, terms.job_input) as run:
        try:
            run.ends_by(limit_s)
            return Timing(run.seconds, run.process.returncode)
        finally:
            if run.process.returncode is None:
                stop_command(run.process.pid, new_run_id())  # no process bears this run's mark


def _attend(run: _Run, limit_s: float | None, terms: Terms) -> None:
    """The run's own mpiwhy keeps the limit, and tells of a hang where nobody looks: in the log."""
    last_s = limit_s + OVERTIME_S if limit_s else math.inf
    look_s = terms.hang_after_s or RunOptions().hang_after
    while not run.ends_by(min(look_s, last_s)) and look_s < last_s:
        look_s += LOOK_EVERY_S
        if run.log.tells_of_a_hang():
            end = "Ctrl-C reports what is known; --timeout SECONDS would end such a run."
            if limit_s:
                end = f"It is stopped once it has taken {wording.duration(limit_s)}."
            terms.say(f"This run may hang, but was left running; see {run.log.path}. {end}")
            look_s = math.inf


def observed_run(
    argv: Sequence[str],
    recording: Path,
    variables: Mapping[str, str | None] | None = None,
    limit_s: float | None = None,
    options: Sequence[str] = (),
    terms: Terms = WITHOUT_INPUT,
) -> Outcome:
    """Writes the directory `recording`, and `.log` and `.json` files beside it.

    A variable that is None is unset. A command that cannot be started is a UserError. Ctrl-C,
    SIGTERM and SIGHUP stop the job, and then raise KeyboardInterrupt. For the main thread only.
    """
    output, json_path = Path(f"{recording}.log"), Path(f"{recording}.json")
    command = [*own_command(environment_with(variables)), "run", "--no-config", "--no-annotations"]
    command += [f"--json={json_path}", f"--out={recording}", "--stop-on-hang", *options]
    command += [f"--hang-after={terms.hang_after_s}"] if terms.hang_after_s else []
    command += [*([f"--timeout={limit_s}"] if limit_s else []), "--", *argv]
    remove_from(str(json_path.parent), json_path.name)
    with endings_as_interrupts(), _Run(command, variables, output, terms.job_input) as run:
        _attend(run, limit_s, terms)
        is_overdue = run.process.returncode is None
    result = _read_result(json_path)
    if result is None and not recording.exists() and run.process.returncode in _NOT_STARTED:
        raise _refusal(output)
    stops = {
        "hang": "hung, and was stopped",
        "timeout": f"was stopped at the time limit of {wording.duration(limit_s or 0)}",
    }
    reason = "timeout" if is_overdue else result and result.stopped
    return Outcome(result, output, stops.get(reason or ""))
