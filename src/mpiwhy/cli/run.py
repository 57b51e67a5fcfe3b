"""mpiwhy run: run a command, then report on stderr."""

import os
import sys

from mpiwhy.cli.main import say, say_error
from mpiwhy.errors import UserError
from mpiwhy.observe.command import die_by
from mpiwhy.observe.session import Session


def _parse(arguments: list[str]) -> tuple[list[str], str | None, str | None]:
    command = arguments[arguments[:1] == ["--"] :]
    if command and not command[0].startswith("-"):  # spares the job the import of argparse
        return command, None, None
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
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    command = options.command[options.command[:1] == ["--"] :]
    if not command:
        parser.error("no command to run; try: mpiwhy mpirun -n 2 ./app")
    _check_destinations(options.json, options.out)
    return command, options.json, options.out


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


def _report(session: Session, json_path: str | None) -> None:
    from mpiwhy.report.json_file import write_json
    from mpiwhy.report.result import diagnose
    from mpiwhy.report.terminal import show

    recording, loss = session.recording()
    result = diagnose(recording, None if loss else session.directory)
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
) -> int:
    """Returns the command's exit code, or minus its signal, whatever happens to the report."""
    try:
        session = Session(command, directory, variables or {}, meanwhile=_import_report)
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
    status = observe(*_parse(arguments))
    if status < 0:
        die_by(-status)
    return status if status >= 0 else 128 - status
