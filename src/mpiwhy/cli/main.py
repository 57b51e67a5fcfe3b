"""Chooses the command. Whatever is imported here delays the start of every job."""

import io
import os
import sys

from mpiwhy import __version__
from mpiwhy.errors import UserError

VERBS = {
    "run": "run COMMAND, then report on stderr (the word `run` may be left out)",
    "fix": "try the fixes, and print the line that is proven faster",
    "report": "report on a recording again; by default the latest",
    "attach": "watch a job that was started without mpiwhy, by its PID",
    "read": "fold a job's log, or judge the text of `perf sched timehist`",
    "check": "judge a launch line without running the program",
    "plan": "place ranks and threads on a node, and spell that for a launcher",
    "guard": "print the shell lines that make every job check itself as it starts",
    "scale": "run a job at several sizes, fit how it grows, and forecast",
    "compare": "what changed between two recordings, or two quoted command lines",
    "bisect": "find the commit that brought a finding, a higher count or a slowdown",
    "explain": "a rule's page, or the list of rules",
    "demo": "a slow job, diagnosed, and its fix proven",
}
USAGE = f"""\
usage: mpiwhy [run] [OPTIONS] [--] COMMAND...
       mpiwhy {{{",".join(list(VERBS)[1:])}}} ...

Says why an MPI job is slow or hangs, what that costs, and which launch line cures it:

    mpiwhy mpirun -n 8 ./app

{"".join(f"  {verb:9}{purpose}{os.linesep}" for verb, purpose in VERBS.items())}
`mpiwhy VERB --help` says more, and `mpiwhy --version` gives the version.
In scripts write `mpiwhy run -- COMMAND`.
"""


def say(message: str) -> None:
    """On stderr, if that still works."""
    try:
        if sys.stderr:
            print(f"mpiwhy: {message}", file=sys.stderr, flush=True)
    except OSError:
        pass


def say_error(error: UserError) -> None:
    from mpiwhy.wording import printable

    say(f"{printable(error.problem)}\n        {printable(error.next_step)}")


def with_variables(command: list[str]) -> list[str]:
    """Leading NAME=VALUE words set variables, as in a printed fix."""
    sets = ["=" in word and word.partition("=")[0].isidentifier() for word in command]
    if sets and all(sets):  # `env` would print the environment
        raise UserError("There is no command after the variables.", "Add the launch line.")
    return ["env", *command] if any(sets[:1]) else command


def dispatch(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"], ["--version"]):
        print(f"mpiwhy {__version__}\n" if arguments[0] == "--version" else USAGE, end="")
        return 0
    if not arguments:
        print(USAGE, end="", file=sys.stderr)
        return 2
    verb, *rest = arguments if arguments[0] in VERBS else ["run", *arguments]
    status: int = __import__(f"mpiwhy.cli.{verb}", fromlist=["main"]).main(rest)
    return status


def main() -> None:
    try:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        status = dispatch(sys.argv[1:])
        if sys.stdout:
            sys.stdout.flush()
    except UserError as error:
        say_error(error)
        status = error.status
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        status = 141
    except Exception as error:
        step = (
            "If a recording was being read, it may not be mpiwhy's. Otherwise please report this."
        )
        say_error(UserError(f"Internal error: {error!r}", step))
        status = 2 if sys.argv[1:2] and sys.argv[1] in list(VERBS)[1:] else 125
    os._exit(status)  # tearing the interpreter down would add to the wall time of every job
