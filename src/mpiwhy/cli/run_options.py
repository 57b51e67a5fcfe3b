"""The options of `mpiwhy run`. A command without any starts without importing this."""

import argparse
import os
import re

from mpiwhy.errors import UserError
from mpiwhy.observe.options import RunOptions
from mpiwhy.observe.output import FOLD, WATCH
from mpiwhy.probe import OPTION_SLEEP, OPTION_YIELD

LONGEST_S = 1e9
SLEEP_NS = 1000


def seconds(text: str) -> float:
    try:
        if 0 <= (value := float(text)) < LONGEST_S:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, such as 90")


def _idle(text: str) -> str:
    name, _, nanoseconds = text.strip().lower().partition(":")
    if name == OPTION_YIELD and not nanoseconds:
        return name
    if name == OPTION_SLEEP and re.fullmatch(r"|0*[1-9][0-9]{0,8}", nanoseconds):
        return f"{name}{int(nanoseconds or SLEEP_NS)}"
    raise argparse.ArgumentTypeError(
        f"{text!r} is not yield, sleep, or sleep:NS with 1 to 999999999 nanoseconds"
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mpiwhy run",
        usage="mpiwhy [run] [OPTIONS] [--] COMMAND...",
        description="Runs COMMAND unchanged, then says on stderr why it was slow or hung. "
        "COMMAND is a launcher, or a script or test driver that starts launchers.",
        epilog="The exit status is the command's own; 2 for wrong usage, 124 if mpiwhy stopped it "
        "as asked, 125 if mpiwhy failed before starting it, 126 and 127 as in a shell.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--json", metavar="FILE", help="also write the result as JSON; - for stdout")
    add("--out", metavar="DIR", help="for the recording (default: under .mpiwhy/)")
    add("--cure", action="store_true", help="repair the job as it runs: yield, move, size pools")
    add("--idle", metavar="yield|sleep[:NS]", type=_idle, help="how ranks wait, from the start")
    add(
        "--hang-after",
        metavar="SECONDS",
        type=seconds,
        help="report a job that has made no progress for so long (default: 60; 0 for never)",
    )
    add("--stop-on-hang", action="store_true", help="and then stop the command")
    add("--timeout", metavar="SECONDS", type=seconds, help="stop the command after so long")
    add("--no-stacks", dest="stacks", action="store_false", help="never attach to a process")
    for mode, purpose in (
        (WATCH, "pass stdout and stderr through, and count repeated messages"),
        (FOLD, "also hold repeats back from the console, and keep the full log in the recording"),
    ):
        add(f"--{mode}-output", dest="outputs", action="append_const", const=mode, help=purpose)
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def check_destinations(json_path: str | None, directory: str | None) -> None:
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


def parse(arguments: list[str]) -> tuple[list[str], RunOptions]:
    parser = _parser()
    options = parser.parse_args(arguments, RunOptions())
    command = vars(options).pop("command")
    if not (command := command[command[:1] == ["--"] :]):
        parser.error("no command to run; try: mpiwhy mpirun -n 2 ./app")
    if options.stop_on_hang and not options.hang_after:
        parser.error("--stop-on-hang needs the watchdog, which --hang-after 0 turns off")
    check_destinations(options.json, options.out)
    return command, options
