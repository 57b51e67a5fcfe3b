"""mpiwhy run: run a command, then report on stderr."""

from __future__ import annotations

import gc
import os
import sys
import time

from mpiwhy.cli.main import say, say_error
from mpiwhy.errors import UserError
from mpiwhy.observe.command import die_by
from mpiwhy.observe.output import add_output_options
from mpiwhy.observe.session import Session

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from mpiwhy.model.run import Run

OTHER_NODES_PATIENCE_S = 3.0


def _parse(arguments: list[str]) -> tuple[list[str], str | None, str | None, list[str] | None]:
    command = arguments[arguments[:1] == ["--"] :]
    if command and not command[0].startswith("-"):  # spares the job the import of argparse
        return command, None, None, None
    import argparse

    parser = argparse.ArgumentParser(
        prog="mpiwhy run",
        usage="mpiwhy [run] [--json FILE] [--out DIR] [--] COMMAND...",
        description="Runs COMMAND unchanged, then says on stderr why it was slow. "
        "COMMAND is a launcher, or a script or test driver that starts launchers.",
        epilog="The exit status is the command's own; 2 for wrong usage, 125 if mpiwhy failed "
        "before starting it, 126 and 127 as in a shell.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--json", metavar="FILE", help="also write the result as JSON; - for stdout"
    )
    parser.add_argument("--out", metavar="DIR", help="for the recording (default: under .mpiwhy/)")
    add_output_options(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    command = options.command[options.command[:1] == ["--"] :]
    if not command:
        parser.error("no command to run; try: mpiwhy mpirun -n 2 ./app")
    _check_destinations(options.json, options.out)
    return command, options.json, options.out, options.outputs


def _check_destinations(json_path: str | None, directory: str | None) -> None:
    """A typing mistake should cost a second, not the run."""
    if json_path is not None and json_path != "-":
        folder = os.path.dirname(json_path) or "."
        made_by_us = directory and os.path.abspath(folder) == os.path.abspath(directory)
        if not json_path or os.path.isdir(json_path) or not (made_by_us or os.path.isdir(folder)):
            raise UserError(
                f"--json {json_path}: not a file in an existing directory.", "Name one."
            )
    if directory and os.path.exists(directory) and not os.path.isdir(directory):
        raise UserError(f"--out {directory}: not a directory.", "Name a new or an empty one.")


def _import_report() -> None:
    import mpiwhy.report.json_file
    import mpiwhy.report.terminal  # noqa: F401

    if sys.stderr and sys.stderr.isatty():
        import rich.console  # noqa: F401


def _gather(session: Session) -> tuple[Run, str | None]:
    from mpiwhy.model.build import build_run
    from mpiwhy.model.coverage import may_still_arrive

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


def _report(session: Session, json_path: str | None) -> None:
    from mpiwhy.report.json_file import write_json
    from mpiwhy.report.result import result_of
    from mpiwhy.report.terminal import show

    run, loss = _gather(session)
    result = result_of(run, None if loss else session.directory)
    try:
        if sys.stderr:
            show(result, sys.stderr)
    except OSError:
        pass  # nobody reads stderr any more; the JSON may still be wanted
    if loss:
        say(f"the recording was lost, so `mpiwhy report` cannot show this run again ({loss})")
    if json_path:
        write_json(result, json_path)


def observe(
    command: list[str],
    json_path: str | None = None,
    directory: str | None = None,
    variables: dict[str, str] | None = None,
    outputs: list[str] | None = None,
) -> int:
    """Returns the command's exit code, or minus its signal, whatever happens to the report."""
    try:
        session = Session(command, directory, variables or {}, _import_report, outputs)
    except OSError as error:
        step = "The command was not started; it may run without mpiwhy."
        raise UserError(f"Could not prepare the run: {error}.", step, 125) from error
    status = session.wait()
    try:
        _report(session, json_path)
    except UserError as error:
        say_error(error)
    except KeyboardInterrupt:
        say("interrupted; `mpiwhy report` shows this run")
    except Exception as error:
        say(f"could not report ({error!r}). Please report this, with {session.directory}")
    return status


def main(arguments: list[str]) -> int:
    command, json_path, directory, outputs = _parse(arguments)
    if "=" in command[0] and command[0].partition("=")[0].isidentifier():  # a printed fix
        command = ["env", *command]
    status = observe(command, json_path, directory, outputs=outputs)
    if status < 0:
        die_by(-status)
    return status if status >= 0 else 128 - status
