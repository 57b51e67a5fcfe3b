"""What a user may have meant by a command or an option that does not exist."""

import difflib
import os

from mpiwhy.cli.main import VERBS
from mpiwhy.rules.registry import PAGES

_COUNTS_RANKS = ("-n", "-np", "--np", "--ntasks")
_OF_REPORT = ("--output", "--format", "--redact")


def hint_for_option(flag: str, verb: str, flags: list[str]) -> str:
    """`verb` is as typed, such as `mpiwhy run`, and `flags` are those that it has."""
    if verb in ("mpiwhy run", "mpiwhy fix", "mpiwhy check") and flag in _COUNTS_RANKS:
        return f"A launcher's flags follow the launcher: {verb} -- mpirun -n 8 ./app"
    if verb == "mpiwhy run" and flag in _OF_REPORT:
        return f"{flag} belongs to `mpiwhy report`, which comes after the run."
    close = difflib.get_close_matches(flag, flags, 1, cutoff=0.75) if flag.startswith("--") else []
    question = f"Did you mean {close[0]}? " if close else ""
    return f"{question}`{verb} --help` lists the options."


def hint_for(command: list[str]) -> str | None:
    word = command[0]
    if word in VERBS:
        return f"If you mean the verb, it comes before the options: mpiwhy {word} ..."
    if "--" in command[1:3] and "/" not in word:
        return "If it is another value of an option, join the values by commas."
    if word in ("help", "version"):
        verb = [each for each in command[1:2] if word == "help" and each in VERBS]
        return f"Did you mean `{' '.join(['mpiwhy', *verb, f'--{word}'])}`?"
    if len(command) == 1 and " -" in word:
        return "Leave out the quotes around the command, or write: sh -c 'COMMAND'"
    if "/" not in word and os.path.isfile(word):
        return f"A program in this directory needs its path: ./{word}"
    if word in PAGES:
        return f"Did you mean `mpiwhy explain {word}`?"
    verbs = [verb for verb in VERBS if verb != "run"]  # a missing srun is no slip
    if close := difflib.get_close_matches(word, verbs, 1, cutoff=0.8):
        return f"Did you mean `mpiwhy {close[0]}`?"
    return None
