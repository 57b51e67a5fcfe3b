"""mpiwhy run: run a command, then report on stderr."""

from __future__ import annotations

import gc
import os
import sys
import threading
import time

from mpiwhy import debug
from mpiwhy.cli import main as entrance
from mpiwhy.cli.main import say, say_error, with_variables
from mpiwhy.errors import UserError
from mpiwhy.live.agent_main import equip
from mpiwhy.supervisor.command import become, die_by, original_environment, refusal
from mpiwhy.supervisor.options import RunOptions, config_candidates
from mpiwhy.supervisor.session import Session

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from mpiwhy.model.run import Run

OTHER_NODES_PATIENCE_S = 3.0
GATE_FAILED = 1
STOPPED = 124
NOT_EXECUTABLE, NOT_FOUND = 126, 127


def _parse(arguments: list[str]) -> tuple[list[str], RunOptions]:
    command = arguments[arguments[:1] == ["--"] :]
    if command and not command[0].startswith("-") and not config_candidates():
        return command, RunOptions()  # spares the job the import of argparse
    from mpiwhy.cli.commands.run_options import parse

    return parse(arguments)


def _has_more_to_say(options: RunOptions) -> bool:
    return bool(options.policy) or (options.annotations and "GITHUB_ACTIONS" in os.environ)


def _import_report(options: RunOptions) -> None:
    import mpiwhy.report.files
    import mpiwhy.report.terminal.run

    if _has_more_to_say(options):
        import mpiwhy.cli.output  # noqa: F401
    if sys.stderr and sys.stderr.isatty():
        import rich.console  # noqa: F401


def _gather(session: Session) -> tuple[Run, str | None]:
    from mpiwhy.analysis.coverage import may_still_arrive
    from mpiwhy.model.build.run import build_run

    deadline, pause_s = time.monotonic() + OTHER_NODES_PATIENCE_S, 0.02
    gc.disable()  # a large recording is millions of objects, and none of them garbage
    while True:
        recording, loss = session.recording()
        run = build_run(recording)
        if loss or not may_still_arrive(run) or time.monotonic() > deadline:
            return run, loss
        del recording, run
        gc.collect()
        time.sleep(pause_s := min(1.5 * pause_s, 0.25))


def _report(session: Session, options: RunOptions) -> bool:
    """Whether the gates passed."""
    from mpiwhy.report.files import write_json
    from mpiwhy.report.terminal.run import show
    from mpiwhy.results.run import result_of
    from mpiwhy.wording import printable

    run, loss = _gather(session)
    if debug.is_on():
        from mpiwhy.supervisor.debug_files import show_and_remove

        show_and_remove(session.directory, session.run_id)
    result = result_of(run, None if loss else session.directory)
    try:
        if sys.stderr:
            show(result, sys.stderr)
    except OSError:
        pass  # nobody reads stderr any more; the JSON may still be wanted
    if loss:
        say(f"the recording was lost, so `mpiwhy report` cannot show this run again ({loss})")
    if options.config:
        say(f"options were taken from {printable(options.config)}")
    if _has_more_to_say(options):
        from mpiwhy.cli.output import announce
        from mpiwhy.gates.evaluate import gates_of_run

        result.gates = gates_of_run(options.policy, result, run) if options.policy else []
        announce(result, run, options.policy, sys.stderr, options.annotations)
    if options.json:
        write_json(result, options.json)
    return all(gate.passed for gate in result.gates)


def _keep_watch(session: Session) -> None:
    """Sleeps until the watchdog can have something to do, so that short runs never import it."""
    options = session.options
    if session.has_ended.wait(min(filter(None, (options.hang_after, options.timeout)))):
        return
    try:
        from mpiwhy.live.watchdog import Watchdog

        Watchdog(session, say).run()
    except Exception as error:
        debug.note_traceback(error)
        say(f"the watchdog failed ({_reason(error)}), so nothing will be stopped")


def _start_watchdog(session: Session) -> threading.Thread | None:
    watchdog = threading.Thread(target=_keep_watch, args=(session,), daemon=True)
    try:
        if session.options.hang_after or session.options.timeout:
            watchdog.start()
            return watchdog
    except RuntimeError:  # at the limit of processes
        say("no thread could be started for the watchdog, so nothing will be stopped")
    return None


def _reason(error: Exception) -> str:
    text = error.problem.rstrip(".") if isinstance(error, UserError) else str(error) or repr(error)
    return "".join(c if c.isprintable() else " " for c in text)


def _run_unobserved(command: list[str], options: RunOptions, error: Exception) -> int:
    """In this very process, unless a gate has to fail afterwards."""
    debug.note_traceback(error)
    step = f" {error.next_step}" if isinstance(error, UserError) else ""
    say(f"the job is not observed, and has no watchdog: {_reason(error)}.{step}")
    if options.policy and options.policy.has_gates and (child := os.fork()):
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) or GATE_FAILED
    try:
        become(command, original_environment())
    except OSError as failure:
        raise refusal(command[0], failure.errno or 0) from failure


def observe(command: list[str], options: RunOptions) -> int:
    """Returns the command's exit code, or minus its signal. Only a gate can change a success."""
    try:
        session = Session(
            command,
            options,
            lambda: _import_report(options),
            lambda agent: equip(agent, options.for_the_probe()),
        )
    except Exception as error:
        if isinstance(error, UserError) and error.status in (NOT_EXECUTABLE, NOT_FOUND):
            raise
        return _run_unobserved(command, options, error)
    watchdog = _start_watchdog(session)
    status, passed = session.wait(), None
    try:
        if watchdog:
            watchdog.join(OTHER_NODES_PATIENCE_S)
        session.finish()
        if session.failure:
            raise session.failure
        passed = _report(session, options)
    except UserError as error:
        say_error(error)
    except KeyboardInterrupt:
        say("interrupted; `mpiwhy report` shows this run")
    except Exception as error:
        debug.note_traceback(error)
        lost = "the job was not observed" if session.failure else "there is no report"
        say(f"{lost}: {_reason(session.failure or error)}. --debug shows more.")
    if options.policy and options.policy.has_gates and not passed:
        if passed is None:
            say("the gates fail, as the report did")
        status = status or GATE_FAILED
    return STOPPED if session.stopped else status


def main(arguments: list[str]) -> int:
    command, options = _parse(arguments)
    command = with_variables(command)
    entrance.has_a_job = True
    try:
        status = observe(command, options)
    except UserError as error:
        if error.status != NOT_FOUND:
            raise
        from mpiwhy.cli.mistakes import hint_for_command

        hint = hint_for_command(command, follows_option=arguments[0].startswith("-"))
        raise UserError(error.problem, hint or error.next_step, NOT_FOUND) from error
    if status < 0:
        die_by(-status)
    return status if status >= 0 else 128 - status
